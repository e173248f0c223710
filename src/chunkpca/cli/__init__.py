"""The ``chunkpca`` command. Heavy imports wait inside functions, so that ``--help`` is quick."""

import click

from chunkpca import __version__
from chunkpca.cli.applying import restore, transform
from chunkpca.cli.demo import demo
from chunkpca.cli.describing import info, plan, plot
from chunkpca.cli.exits import Program
from chunkpca.cli.learning import fit, merge, reduce, update


@click.group(
    cls=Program,
    commands=[demo, reduce, fit, transform, restore, update, merge, plan, info, plot],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="chunkpca")
def main() -> None:
    """Exact principal component analysis of data larger than memory.

    Inputs are Zarr, NetCDF, HDF5, .npy, Parquet, CSV, AnnData or GeoTIFF files. Results are Zarr
    stores that xarray opens, or tables of scores.

    \b
    Examples:
      chunkpca demo
      chunkpca reduce data.zarr -k 0.99 -o out.zarr
      chunkpca reduce --help
    """
