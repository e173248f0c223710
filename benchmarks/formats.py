"""Time `fit` on each file format against a plain read by its library plus the fit in memory.

python -m benchmarks.formats FOLDER [--megabytes 1000] [--only csv npy]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.harness import measure, warm

COLUMNS, COMPONENTS, MEMORY, ALLOWED = 128, 16, "512MB", 1.5
BLOCK = 16_384  # rows written, and read by the plain readers, at a time
WIDTH = 1024  # of the image
GENES, KEPT = 2048, 0.1  # the sparse matrix's columns, and its share of non-zeros
NAMES = [f"x{j}" for j in range(COLUMNS)]


def blocks(rows, columns=COLUMNS):
    rng = np.random.default_rng(0)
    spread = (100 / np.arange(1, columns + 1) ** 0.75).astype("f4")
    for start in range(0, rows, BLOCK):
        yield slice(start, start + BLOCK), 5 + rng.standard_normal((BLOCK, columns), "f4") * spread


def sparse_matrix(rows):
    from scipy import sparse

    rng = np.random.default_rng(1)
    parts = [
        sparse.csr_matrix(x * (rng.random(x.shape, "f4") < KEPT)) for _, x in blocks(rows, GENES)
    ]
    return sparse.vstack(parts, "csr")


def fill(array):
    for span, block in blocks(array.shape[0]):
        array[span] = block


def slices(array):
    return (array[start : start + BLOCK] for start in range(0, array.shape[0], BLOCK))


def write_npy(path, rows):
    fill(np.lib.format.open_memmap(path, "w+", "f4", (rows, COLUMNS)))


def read_npy(path):
    return map(np.array, slices(np.load(path, mmap_mode="r")))


def write_h5(path, rows):
    import h5py

    with h5py.File(path, "w") as file:
        fill(file.create_dataset("x", (rows, COLUMNS), "f4", chunks=(BLOCK, COLUMNS)))


def read_h5(path):
    import h5py

    with h5py.File(path) as file:
        yield from slices(file["x"])


def write_nc(path, rows):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", rows)
        file.createDimension("cell", COLUMNS)
        fill(file.createVariable("x", "f4", ("time", "cell"), chunksizes=(BLOCK, COLUMNS)))


def read_nc(path):
    import netCDF4

    with netCDF4.Dataset(path) as file:
        yield from slices(file["x"])


def write_table(writer_class, path, rows):
    import pyarrow as pa

    with writer_class(path, pa.schema(dict.fromkeys(NAMES, pa.float32()))) as writer:
        for _, block in blocks(rows):
            writer.write_table(pa.table(list(block.T.copy()), NAMES))


def write_parquet(path, rows):
    from pyarrow.parquet import ParquetWriter

    write_table(ParquetWriter, path, rows)


def read_parquet(path):
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path)
    return map(file.read_row_group, range(file.num_row_groups))


def write_csv(path, rows):
    from pyarrow.csv import CSVWriter

    write_table(CSVWriter, path, rows)


def read_csv(path):
    from pyarrow.csv import open_csv

    return open_csv(path)


def write_h5ad(path, rows):
    import anndata

    anndata.AnnData(sparse_matrix(rows)).write_h5ad(path)


def read_h5ad(path):
    import anndata

    return slices(anndata.read_h5ad(path, backed="r").X)


def write_tif(path, rows):
    import rasterio

    grid = {"transform": rasterio.Affine.scale(10, -10), "dtype": "float32"}
    with rasterio.open(path, "w", "GTiff", WIDTH, rows // WIDTH, COLUMNS, **grid) as image:
        for span, block in blocks(rows):
            window = (span.start // WIDTH, span.stop // WIDTH), (0, WIDTH)
            image.write(block.T.reshape(COLUMNS, -1, WIDTH), window=window)


def read_tif(path):
    import rasterio

    with rasterio.open(path) as image:
        for top in range(0, image.height, BLOCK // WIDTH):
            yield image.read(window=((top, top + BLOCK // WIDTH), (0, WIDTH)))


# By suffix: the writer, the plain reader, the bytes of a row, and the modules to import first.
FORMATS = {
    "npy": (write_npy, read_npy, 4 * COLUMNS, ["chunkpca.readers.npy"]),
    "h5": (write_h5, read_h5, 4 * COLUMNS, ["h5py", "chunkpca.readers.hdf5"]),
    "nc": (write_nc, read_nc, 4 * COLUMNS, ["netCDF4", "chunkpca.readers.netcdf"]),
    "parquet": (write_parquet, read_parquet, 4 * COLUMNS, ["chunkpca.readers.table.parquet"]),
    "csv": (write_csv, read_csv, 10 * COLUMNS, ["duckdb", "chunkpca.readers.table.csv"]),
    "h5ad": (write_h5ad, read_h5ad, 8 * KEPT * GENES, ["anndata", "chunkpca.readers.anndata"]),
    "tif": (write_tif, read_tif, 4 * COLUMNS, ["chunkpca.readers.geotiff"]),
}


def write(clock, path, suffix, rows):
    with clock:
        FORMATS[suffix][0](path, rows)


def import_for(suffix):
    for module in ["dask.array", *FORMATS[suffix][3]]:
        __import__(module)


def plain_read(clock, path, suffix):
    import_for(suffix)
    with clock:
        for _ in FORMATS[suffix][1](path):
            pass


def fit(clock, source):
    from chunkpca import PCA

    PCA(1).fit(np.eye(3))  # for its imports
    with clock:
        return {"variances": PCA(COMPONENTS, memory=MEMORY).fit(source).explained_variance_}


def fit_file(clock, path, suffix):
    import_for(suffix)
    return fit(clock, path)


def fit_in_memory(clock, suffix, rows):
    if suffix == "h5ad":
        return fit(clock, sparse_matrix(rows))
    fill(x := np.empty((rows, COLUMNS), "f8" if suffix == "csv" else "f4"))
    return fit(clock, x)


def compare(folder, suffix, megabytes):
    """One line of the table."""
    rows = BLOCK * max(1, round(megabytes * 1e6 / FORMATS[suffix][2] / BLOCK))
    path = folder / f"formats-{rows}.{suffix}"
    if not path.exists():
        partial = path.with_stem("partial")
        if failure := measure(write, str(partial), suffix, rows).get("failure"):
            return f"| {suffix} | {failure} |"
        partial.rename(path)
    warm(path)
    read, ours, memory = results = (
        measure(plain_read, str(path), suffix, repeat=2),
        measure(fit_file, str(path), suffix, repeat=2),
        measure(fit_in_memory, suffix, rows, repeat=2),
    )
    if failures := [result["failure"] for result in results if "failure" in result]:
        return f"| {suffix} | {failures[0]} |"
    np.testing.assert_allclose(ours["variances"], memory["variances"], rtol=1e-5)
    ratio = ours["seconds"] / (ALLOWED * (read["seconds"] + memory["seconds"]))
    return (
        f"| {suffix} | {path.stat().st_size / 1e6:.0f} | {read['seconds']:.2f} "
        f"| {memory['seconds']:.2f} | {ours['seconds']:.2f} | {ratio:.2f} "
        f"| {ours['memory'] / 1e6:.0f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files are made, and kept")
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=FORMATS)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(f"The target is {ALLOWED} × (plain read + fit in memory), within {MEMORY}.\n")
    print("| Format | MB | Read, s | In memory, s | From file, s | Ratio to target | Added MB |")
    print("| --- " * 7 + "|")
    for suffix in options.only:
        print(compare(options.folder, suffix, options.megabytes), flush=True)


if __name__ == "__main__":
    main()
