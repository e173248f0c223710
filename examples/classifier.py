"""Keep 99% of the variance of handwritten digits, train on the scores, and map them.

Needs the `sklearn` and `plot` extras.
"""

from time import perf_counter

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import shift, zoom
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.manifold import TSNE
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from chunkpca.sklearn import PCA

# Enlarged from 8 × 8 to 32 × 32, so that neighbouring pixels repeat each other, as in photographs.
digits = load_digits()
images = np.array([zoom(image, 4, order=1) for image in digits.images])
train, test, y_train, y_test = train_test_split(images, digits.target, random_state=0)
moved = [shift(train, (0, down, across), order=0) for down, across in ((0, 0), (2, 0), (0, 2))]
train, y_train = np.concatenate(moved).reshape(-1, 1024), np.tile(y_train, len(moved))
test = test.reshape(-1, 1024)

# Fitted on the training set alone, so that nothing leaks from the test set.
pca, start = PCA(0.99), perf_counter()
reduced, scores = pca.fit_transform(train), pca.transform(test)
print(f"PCA keeps {pca.n_components_} of 1024 dimensions, in {perf_counter() - start:.2f} s")

for name, (seen, unseen) in {"pixels": (train, test), "scores": (reduced, scores)}.items():
    start = perf_counter()
    accuracy = SVC().fit(seen, y_train).score(unseen, y_test)
    print(f"SVM on the {name}: accuracy {accuracy:.1%}, in {perf_counter() - start:.2f} s")

lda = LinearDiscriminantAnalysis(n_components=2).fit(reduced, y_train)
print(f"LDA on the scores: accuracy {lda.score(scores, y_test):.1%}")
maps = {
    "PCA: the most variance": scores[:, :2],
    "LDA of the scores: classes far apart": lda.transform(scores),
    "t-SNE of the scores: neighbours together": TSNE(max_iter=400).fit_transform(scores),
}
figure, axes = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
for ax, (title, places) in zip(axes, maps.items(), strict=True):
    dots = ax.scatter(*places.T, c=y_test, cmap="tab10", s=12)
    ax.set_title(title)
figure.legend(*dots.legend_elements(), title="digit", loc="outside right center")
figure.savefig("classifier.png")
