"""Batch, mini-batch and stochastic gradient descent (Oja's rule) against the exact answer."""

import matplotlib.pyplot as plt
import numpy as np

from chunkpca import PCA

np.set_printoptions(precision=3, floatmode="fixed")
rng = np.random.default_rng(0)
x = rng.normal(size=(2000, 40)) * ([5, 4, 3] + [2] * 37)

exact = PCA(3).fit(x)
least_loss = exact.total_variance_ - exact.explained_variance_.sum()
print(f"{'exact':>10}: variances {exact.explained_variance_}, passes {exact.n_passes_}")

figure, ax = plt.subplots(layout="constrained")
for name, batch_size in {"batch": None, "mini-batch": 500, "stochastic": 1}.items():
    pca = PCA(3, solver="gradient", batch_size=batch_size).fit(x)
    error = abs(pca.explained_variance_ / exact.explained_variance_ - 1).max()
    print(
        f"{name:>10}: variances {pca.explained_variance_}, epochs {len(pca.loss_history_) - 1}, "
        f"error {error:.3%}, reported bound {pca.error_bound_.max():.3%}"
    )
    ax.semilogy(pca.loss_history_ - least_loss, "o-", label=name)

# The loss is the variance that the three components leave unexplained.
ax.set(xlabel="epoch", ylabel="loss above that of the exact answer")
ax.locator_params(axis="x", integer=True)
ax.legend()
figure.savefig("gradient_descent.png")
