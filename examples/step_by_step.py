"""PCA by hand on eight points, then by the SVD, then by chunkpca: all give the same axes."""

import numpy as np
import pandas as pd

from chunkpca import PCA, plots

np.set_printoptions(precision=4, suppress=True)
points = pd.DataFrame({"study": [1, 3, 3, 5, 5, 6, 8, 9], "mark": [20, 30, 50, 40, 60, 50, 70, 80]})
x = points.to_numpy(float)

z = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
print("1. Standardise, so that no column counts for more because of its units:", z, sep="\n")

covariance = z.T @ z / (len(z) - 1)
print("2. The covariance says how the columns vary together:", covariance, sep="\n")

variances, vectors = np.linalg.eigh(covariance)
variances, axes = variances[::-1], vectors.T[::-1]
axes *= np.sign(axes[:, :1])  # An axis has no sign of its own, so choose one.
print("3. Its eigenvectors are the principal axes, one to a row:", axes, sep="\n")
print("   Its eigenvalues are the variances along them:", variances)

print("4. Share of variance:", variances / variances.sum())

scores = z @ axes.T
print("5. Recast on the first axis, each point is one number:", scores[:, 0], sep="\n")

_, singular_values, rows = np.linalg.svd(z, full_matrices=False)
print("The SVD gives the same axes:", np.allclose(rows * np.sign(rows[:, :1]), axes))
print("and the same variances:", np.allclose(singular_values**2 / (len(z) - 1), variances))

pca = PCA(scale=True).fit(points)
print("chunkpca gives the same scores:", np.allclose(pca.transform(points), scores))
print(pca)
plots.biplot(pca, pca.transform(points)).savefig("step_by_step.png")
