"""Find faults among the readings of 30 sensors that normally follow 3 hidden causes."""

import matplotlib.pyplot as plt
import numpy as np

from chunkpca import PCA

rng = np.random.default_rng(0)
response = rng.normal(size=(3, 30))


def readings(count):
    return rng.normal(size=(count, 3)) @ response + rng.normal(0, 0.1, (count, 30))


normal, new = readings(20_000), readings(500)
new[[50, 200], 7] += 1.5  # One sensor disagrees with the rest, though it stays in its usual range.
new[[120, 400]] += 9 * response[0]  # All the sensors agree, on an extreme cause.

pca = PCA(3).fit(normal)
measures = {
    "Reconstruction error": pca.reconstruction_error,  # distance from the plane of the modes
    "Hotelling's T²": pca.hotelling_t2,  # distance from the mean, within that plane
}
figure, axes = plt.subplots(2, sharex=True, figsize=(8, 5), layout="constrained")
for ax, (name, measure) in zip(axes, measures.items(), strict=True):
    limit, values = np.quantile(measure(normal), 0.9999), measure(new)
    flagged = np.flatnonzero(values > limit)
    print(f"{name} is over its limit of {limit:.2f} at readings {flagged.tolist()}")
    ax.plot(values, ".", ms=4)
    ax.plot(flagged, values[flagged], "o", color="tab:red")
    ax.axhline(limit, color="tab:red", ls="--", lw=1)
    ax.set_ylabel(name)
axes[1].set_xlabel("reading")
figure.savefig("outliers.png")

residual = new[50] - pca.inverse_transform(pca.transform(new[50:51]))[0]
print("The sensor to blame for reading 50 is number", abs(residual).argmax())
