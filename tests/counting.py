"""Inputs in a Zarr store that counts how often their chunks are read."""

import math

import numpy as np
import xarray as xr
import zarr
from zarr.storage import MemoryStore, WrapperStore


class CountingStore(WrapperStore):
    def __init__(self, store, keys=None):
        super().__init__(store)
        self.keys = [] if keys is None else keys

    def _with_store(self, store):
        return type(self)(store, self.keys)

    async def get(self, key, prototype, byte_range=None):
        self.keys.append(key)
        return await self._store.get(key, prototype, byte_range)

    def get_sync(self, key, **options):
        self.keys.append(key)
        return self._store.get_sync(key, **options)


def counted(data, chunks, dask=True):
    """`data` backed by Zarr, and a function that says how many times over it has been read.

    An array, with a tuple of `chunks`, becomes a Zarr array. An xarray object, with a mapping,
    comes back as `xarray.open_zarr` gives it. Only this process's reads are counted.
    """
    memory = MemoryStore()
    store = CountingStore(memory)
    if isinstance(data, xr.DataArray | xr.Dataset):
        single = isinstance(data, xr.DataArray)
        dataset = data.to_dataset(name=data.name or "data") if single else data
        names = list(dataset.data_vars)
        stored = dataset.drop_encoding().chunk(chunks)
        stored.to_zarr(memory, consolidated=False, zarr_format=3, write_empty_chunks=True)
        opened = xr.open_zarr(store, consolidated=False, chunks={} if dask else None)
        source = opened[names[0]] if single else opened
        total = sum(math.prod(stored[name].data.numblocks) for name in names)
    else:
        names, config = ["data"], {"write_empty_chunks": True}
        zarr.create_array(memory, name="data", data=np.asarray(data), chunks=chunks, config=config)
        source = zarr.open_array(store, path="data", mode="r")
        total = source.nchunks
    prefixes = tuple(f"{name}/c/" for name in names)
    return source, lambda: sum(key.startswith(prefixes) for key in store.keys) / total
