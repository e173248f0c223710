"""How a CSV file is laid out, judged from its first lines.

DuckDB's sniffer finds the dialect. Its guesses at the header and the types are not used: it takes
a row of numbers for a header when the row has a text label, and one stray word makes it call a
column text. Either would lose data without a word.
"""

from __future__ import annotations

import csv
import gzip
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import IO

from chunkpca.errors import InputError, require

GAPS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
"""Cells that mean a missing number, in any case."""

_HEAD_BYTES = 1 << 18
_HEAD_LINES = (20, 1000)
_SNIFFED_CHARACTERS = 400
_NUMBER = re.compile(
    r"[-+−(]?[$€£]?-?(\d{1,3}([,.'\s]\d{3})+([.,]\d+)?|\d+[.,]?\d*|[.,]\d+|inf|infinity)"
    r"(e[-+]?\d+)?(\s?%|\s[a-zµ°€]{1,3})?[-)]?",
    re.IGNORECASE,
)
"""Meant as a number. One that does not parse, such as ``5 cm``, is an error and not a label."""
_INTEGER = re.compile(r"[-+]?\d{1,18}")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str | None

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not empty lines, each with the number of its last line."""
        reader = csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, escapechar=self.escape
        )
        return ((reader.line_num, [cell.strip() for cell in row]) for row in reader if row)


@dataclass(frozen=True)
class CsvLayout:
    dialect: Dialect
    skip: int
    """The lines above the data."""
    names: list[str]
    """An unnamed index is called ""."""
    numeric: list[str]
    integers: dict[str, list[int]]
    """The first values of the columns that hold only integers."""
    blank: list[str]
    """Columns with no name and no values, as a trailing separator leaves."""
    decimal_comma: bool
    line_bytes: int
    notes: list[str]


def open_text(path: str) -> IO[str]:
    opener = gzip.open if path.lower().endswith(".gz") else open
    return opener(path, "rt", encoding="utf-8-sig")


def layout_of(path: str) -> CsvLayout:
    with open_text(path) as file:
        lines = file.readlines(_HEAD_BYTES)[: _HEAD_LINES[1]]
        lines += islice(file, max(0, _HEAD_LINES[0] - len(lines)))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty. Export it again.")
    dialect = _sniff(lines)
    rows = [(line, cells) for line, cells in dialect.rows(lines) if any(cells)]
    widths = Counter(len(cells) for _, cells in reversed(rows))
    width = max(widths, key=widths.__getitem__, default=0)
    full = [cells for _, cells in rows if len(cells) == width]
    numeric = [j for j, cells in enumerate(zip(*full[1:] or full, strict=True)) if _numeric(cells)]
    header = _header(rows, width, numeric)
    if header is None:
        raise InputError(
            f"{path} has no rows of numbers near its top. Check that it holds "
            "data, separated by commas, semicolons, tabs or bars."
        )
    top, titles = header
    skip = rows[top - 1][0] if top else 0
    body = [cells for _, cells in rows[top:] if len(cells) == width]
    columns = list(zip(*body, strict=True))
    names = [title or f"column{j}" for j, title in enumerate(titles or [""] * width)]
    blank = [names[j] for j in range(width) if not (titles and titles[j]) and not any(columns[j])]
    if titles and not titles[0] and names[0] not in blank:
        names[0] = ""
    numeric = [j for j in range(width) if _numeric(columns[j]) and names[j] not in blank]
    notes = [] if titles else ["No header: the columns are named column0, column1 and so on."]
    if above := top - bool(titles):
        notes.append(f"Skipped {above} row{'s' * (above > 1)} above the table.")
    return CsvLayout(
        dialect,
        skip,
        names,
        [names[j] for j in numeric],
        {
            names[j]: list(map(int, cells))
            for j in numeric
            if (cells := [cell for cell in columns[j] if cell.lower() not in GAPS])
            and all(map(_INTEGER.fullmatch, cells))
        },
        blank,
        _has_decimal_comma([cell for j in numeric for cell in columns[j]], dialect),
        max(map(len, lines)),
        notes,
    )


def _sniff(lines: list[str]) -> Dialect:
    duckdb = require("duckdb", "tables")
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    # DuckDB sees a copy of the head under a plain name, since it expands patterns in paths. Its
    # memory grows with the columns, and the first of them show the dialect.
    shown = [_shortened(line) for line in lines if line.strip()]
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=config) as connection:
        head = Path(folder, "head.csv")
        head.write_text("".join(shown), "utf-8")
        # In 1,5;2,5 the commas make as regular a table as the semicolons, so those go first.
        marks = [mark for mark in "\t;" if sum(mark in line for line in shown) > 0.9 * len(shown)]
        for mark in [*marks, None]:
            delimiter, quote, escape, count = connection.execute(
                "SELECT Delimiter, Quote, Escape, len(Columns) FROM sniff_csv(?, "
                "all_varchar = true, null_padding = true, strict_mode = false, comment = ''"
                + (", delim = ?)" if mark else ")"),
                [str(head), mark] if mark else [str(head)],
            ).fetchone()
            if count > 1:
                break
    # Quotes may first appear below the head.
    return Dialect(delimiter, "'" if quote == "'" else '"', escape if escape == "\\" else None)


def _shortened(line: str) -> str:
    if len(line) <= _SNIFFED_CHARACTERS:
        return line
    start = line[:_SNIFFED_CHARACTERS]
    return (start.rpartition('"')[0] if start.count('"') % 2 else start) + "\n"


def _tally(cells: Iterable[str]) -> tuple[int, int]:
    """How many of the cells are numbers, and how many are words."""
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in cells if cell.lower() not in GAPS]
    return sum(numbers), len(numbers) - sum(numbers)


def _numeric(cells: Sequence[str]) -> bool:
    numbers, words = _tally(cells)
    return numbers >= words


def _header(
    rows: list[tuple[int, list[str]]], width: int, numeric: list[int]
) -> tuple[int, list[str] | None] | None:
    """The number of the first row of data, and the columns' titles if they have any."""
    for first, (_, cells) in enumerate(rows):  # noqa: B007
        numbers, words = _tally([cells[j] for j in numeric] if len(cells) == width else cells)
        if numbers > words and (len(cells) == width or not words):
            break
    else:
        return None
    above = [cells for _, cells in rows[:first]]
    below = [cells for _, cells in rows[first + 1 :] if len(cells) == width]
    valued = [j for j in numeric if j and any(cells[j] for cells in below)]
    for i, titles in enumerate(above):
        if len(titles) == width and all(titles[j] for j in valued):
            return i + 1, titles
    if above and len(above[-1]) == width - 1 > 1:  # R leaves out the title of the row names.
        return first, ["", *above[-1]]
    if above and len(above[-1]) == width and any(above[-1][1:]):
        return first, above[-1]
    if len(cells) == width and below and _are_titles(cells, below, numeric):
        return first + 1, cells
    return first, None


def _are_titles(cells: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Whether a row of mostly numbers names the columns, as years or wavelengths do."""
    if not cells[0]:
        keys = [row[0] for row in below]
        return all(keys) and (0 not in numeric or all(map(_INTEGER.fullmatch, keys)))

    def rises(row: list[str]) -> bool:
        numbers = [row[j].replace(",", ".") for j in numeric if _NUMBER.fullmatch(cells[j])]
        try:
            return len(numbers) > 1 and all(a < b for a, b in pairwise(map(float, numbers)))
        except ValueError:
            return False

    if not (_tally(cells)[1] and rises(cells)):
        return False
    if _tally(cells[j] for j in numeric)[1]:
        # As in id,0,1,2. A word further along is a stray one in a row of data.
        return not _NUMBER.fullmatch(cells[0])
    return len(numeric) > 2 and not any(map(rises, below))


def _has_decimal_comma(cells: list[str], dialect: Dialect) -> bool:
    commas = [cell for cell in cells if "," in cell]
    # 1,234 could be either. It is left to fail as a number, unless semicolons settle it.
    settled = dialect.delimiter == ";" or not all(map(_THOUSANDS.fullmatch, commas))
    return settled and len(commas) > sum("." in cell for cell in cells)
