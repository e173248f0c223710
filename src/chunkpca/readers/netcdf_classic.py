"""The length that a classic NetCDF file must have.

The C library reads past the end of a truncated file as zeros, and does not tell where a
variable begins. So this walks the header, as the "NetCDF Classic Format Specification" lays it
out, with the wider fields of CDF-2 and CDF-5.
"""

import os
from math import prod
from typing import BinaryIO

from chunkpca.readers.checks import damaged, reading

_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def check_length(path: str) -> None:
    with reading(path), open(path, "rb") as file:
        magic = file.read(4)
        if magic not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            return
        needed, size = _data_end(file, magic[3]), os.path.getsize(path)
    if size < needed:
        raise damaged(path, f"its header describes {needed:,} bytes but it has {size:,}")


def _data_end(file: BinaryIO, version: int) -> int:
    def number(width: int = 8 if version == 5 else 4) -> int:
        if len(field := file.read(width)) < width:
            raise EOFError("it ends inside its header")
        return int.from_bytes(field)

    def skip_values(itemsize: int = 1) -> None:
        file.seek(_padded(number() * itemsize), os.SEEK_CUR)

    def entries() -> range:
        number(4)
        return range(number())

    def skip_attributes() -> None:
        for _ in entries():
            skip_values()
            skip_values(_TYPE_BYTES[number(4)])

    records = number()
    lengths = []
    for _ in entries():
        skip_values()
        lengths.append(number())
    skip_attributes()
    end, first_record = 0, []
    for _ in entries():
        skip_values()
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        size = _TYPE_BYTES[number(4)] * prod(filter(None, shape))
        number()
        begin = number(4 if version == 1 else 8)
        if 0 in shape:
            first_record.append((begin, size))
        else:
            end = max(end, begin + size)
    if not (records and first_record):
        return end
    sizes = [size for _, size in first_record]
    stride = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
    return max(end, max(map(sum, first_record)) + (records - 1) * stride)


def _padded(size: int) -> int:
    return size + -size % 4
