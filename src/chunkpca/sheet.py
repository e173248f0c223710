"""A title, some facts and a table, as text for a terminal or HTML for a notebook."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

_UNPRINTABLE = "Cc", "Cf", "Cs", "Zl", "Zp"
"""Control characters, direction overrides, lone surrogates and line breaks."""
_STYLE = "padding:2px 10px;border:none;vertical-align:top;font-variant-numeric:tabular-nums"


def printable(value: Any, width: int = 200) -> str:
    """Someone else's text as one short line that cannot steer a terminal."""
    spaced = " ".join(str(value).split())
    text = "".join(c for c in spaced if unicodedata.category(c) not in _UNPRINTABLE)
    return text if len(text) <= width else text[: width - 1] + "…"


@dataclass(frozen=True)
class Sheet:
    """A title, named facts and perhaps a table, whose first row is its heading."""

    title: str
    facts: Mapping[str, str]
    table: Sequence[Sequence[str]] = ()
    numeric: int = 0
    """How many of the table's columns, from the left, hold numbers."""
    note: str = ""

    def text(self) -> str:
        pad = max(map(len, self.facts), default=0)
        lines = [self.title, *(f"  {name:{pad}}  {fact}" for name, fact in self.facts.items())]
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        lines += [""] * bool(self.table)
        for row in self.table:
            cells = [*map(str.rjust, row[: self.numeric], widths), *row[self.numeric :]]
            lines.append("  " + "  ".join(cells).rstrip())
        return "\n".join(lines + [f"  {self.note}"] * bool(self.note))

    def html(self) -> str:
        def cell(tag: str, text: str, right: bool = False) -> str:
            side = "right;white-space:nowrap" if right else "left"
            return f'<{tag} style="text-align:{side};{_STYLE}">{escape(text)}</{tag}>'

        facts = [cell("th", name) + cell("td", fact) for name, fact in self.facts.items()]
        rows = [
            "".join(cell("td" if i else "th", text, j < self.numeric) for j, text in enumerate(row))
            for i, row in enumerate(self.table)
        ]
        tables = "".join(
            f'<table style="margin:6px 0"><tr>{"</tr><tr>".join(part)}</tr></table>'
            for part in (facts, rows)
            if part
        )
        # The classes keep MathJax from reading a label's dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><code>{escape(self.title)}</code>'
            f"{tables}<small>{escape(self.note)}</small></div>"
        )
