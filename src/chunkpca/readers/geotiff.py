"""GeoTIFF images: pixels are the samples and bands the features."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from chunkpca.data import Box, Data, Reader
from chunkpca.engine.boxes import extent, grid
from chunkpca.errors import require
from chunkpca.readers.checks import check_labels_fit, reading
from chunkpca.readers.labelled import stand_in
from chunkpca.readers.request import Request
from chunkpca.readers.table import choose_features

rasterio = require("rasterio", "geotiff")

_opening = threading.Lock()
"""Warning filters are global to the process."""


@contextmanager
def _image(path: str) -> Iterator[Any]:
    """A handle of one's own: GDAL's are not thread-safe, and closing one frees its cache."""
    with reading(path):
        with _opening, warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            # Other drivers, such as VRT, would follow references to other files and to URLs.
            image = rasterio.open(Path(path), driver="GTiff")
        with image:
            yield image


class GeoTIFFReader(Reader):
    """Some bands as (y, x, band), scaled, with NaN where the image has no data."""

    def __init__(self, path: str, image: Any, bands: list[int]) -> None:
        self.path, self.bands = path, bands
        self.shape = (image.height, image.width, len(bands))
        self.chunks = grid(self.shape, (*image.block_shapes[0], len(bands)), path)
        valid = rasterio.enums.MaskFlags.all_valid
        self.masked = any(valid not in flags for flags in image.mask_flag_enums)
        self.scaled = set(image.scales) != {1} or set(image.offsets) != {0}
        self.dtype = np.dtype(image.dtypes[0].replace("complex_int16", "complex64"))
        if self.masked or self.scaled:
            self.dtype = np.result_type(self.dtype, np.float64 if self.scaled else np.float32)
        self.overhead = 1.5 * image.count / len(bands) + self.masked
        self.seconds_per_byte = 6e-9 if image.compression else 1.5e-9

    def read(self, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if out is None:
            out = np.empty(extent(box), self.dtype)
        if not out.size:
            return out
        bands, planes = self.bands[box[2]], out.transpose(2, 0, 1)
        window = rasterio.windows.Window.from_slices(*box[:2])
        with _image(self.path) as image:
            # GTIFF_DIRECT_IO is several times faster, but reads a truncated strip without an error.
            image.read(bands, out=planes, window=window)
            if self.masked:
                np.copyto(planes, np.nan, where=image.read_masks(bands, window=window) == 0)
            if self.scaled:
                out *= [image.scales[band - 1] for band in bands]
                out += [image.offsets[band - 1] for band in bands]
        return out


def open_geotiff(request: Request) -> Data:
    (path,) = request.paths
    with _image(path) as image:
        check_labels_fit(path, 16 * (image.height + image.width), request.memory)
        described = all(image.descriptions) and len(set(image.descriptions)) == image.count
        titles = image.descriptions if described else image.indexes
        number_of = {str(title): band for band, title in enumerate(titles, 1)}
        alpha = rasterio.enums.ColorInterp.alpha
        usual = [name for name, band in number_of.items() if image.colorinterp[band - 1] != alpha]
        bands = [number_of[name] for name in choose_features([*number_of], usual, request, "band")]
        reader = GeoTIFFReader(path, image, bands)
        transform, crs = image.transform, image.crs
    notes = [f"Band {k} is transparency, not a feature." for k in number_of.keys() - set(usual)]
    coords: dict[str, Any] = {"band": [titles[band - 1] for band in bands]}
    attrs: dict[str, Any] = {"crs": crs.to_wkt()} if crs else {}
    if not transform.is_identity:
        attrs["transform"] = list(transform)[:6]
        if transform.b == transform.d == 0:
            coords["y"] = transform.f + transform.e * (np.arange(reader.shape[0]) + 0.5)
            coords["x"] = transform.c + transform.a * (np.arange(reader.shape[1]) + 0.5)
    labels = xr.Dataset({"data": stand_in(("y", "x", "band"), reader, attrs)}, coords)
    return Data(
        {"data": reader},
        labels,
        "dataarray",
        ("y", "x"),
        notes=() if request.columns else (*notes,),
    )
