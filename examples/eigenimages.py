"""500 noisy images of 10,000 pixels: eigen-images, k from a threshold, compression, denoising."""

import numpy as np

from chunkpca import PCA, plots

rng = np.random.default_rng(0)
y, x = np.mgrid[-1:1:100j, -1:1:100j]


def oval(cx, cy, width, height):
    return np.exp(-((((x - cx) / width) ** 2 + ((y - cy) / height) ** 2) ** 2))


def face():
    width, gaze, smile, light = rng.uniform(-1, 1, 4)
    eyes = sum(oval(side + 0.08 * gaze, -0.25, 0.14, 0.1) for side in (-0.3, 0.3))
    mouth = oval(0, 0.4 - 0.8 * smile * x**2, 0.36, 0.1)
    return oval(0, 0, 0.7 + 0.1 * width, 0.9) * (1 + 0.5 * light * x) - 0.7 * (eyes + mouth)


clean = np.array([face() for _ in range(500)])
images = clean + rng.normal(0, 0.02, clean.shape)

# The first axis holds the samples, so each component comes back as a 100 × 100 image.
# A threshold that is too high would keep modes that hold only noise.
pca = PCA(0.94).fit(images)
scores = pca.transform(images)
share = pca.explained_variance_ratio_.sum()
print(f"{pca.n_components_} eigen-images of shape {pca.mean_.shape} hold {share:.1%}")

stored = scores.size + pca.components_.size + pca.mean_.size
print(f"Compression: {images.size:,} numbers become {stored:,}, {images.size / stored:.0f}× fewer")

# Noise is spread over all the directions, so most of it goes with those that are dropped.
restored = pca.inverse_transform(scores)
before, after = (np.sqrt(np.mean((version - clean) ** 2)) for version in (images, restored))
print(f"Denoising: the error against the clean images falls from {before:.4f} to {after:.4f}")

plots.scree(pca).savefig("eigenimages_scree.png")
plots.components(pca).savefig("eigenimages.png")
plots.reconstruction(pca, images, sample=[0, 1]).savefig("eigenimages_denoised.png")
