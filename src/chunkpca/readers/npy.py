"""NumPy's .npy files."""

import numpy as np

from chunkpca.data import Data
from chunkpca.errors import InputError
from chunkpca.readers.checks import reading
from chunkpca.readers.raw import RawReader
from chunkpca.readers.request import Request


def open_npy(request: Request) -> Data:
    (path,) = request.paths
    with reading(path):
        # Mapping checks the header against the file's size, refuses pickles, and reads nothing.
        try:
            mapped = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            if "Python objects" not in str(error):
                raise
            raise InputError(
                f"{path} holds pickled Python objects, which are never loaded. "
                "Save it as an array of numbers."
            ) from None
    if not mapped.ndim:
        raise InputError(f"{path} holds a single number. Give samples by features.")
    fortran = not mapped.flags.c_contiguous
    return Data({"data": RawReader(path, mapped.shape, mapped.dtype, mapped.offset, fortran)})
