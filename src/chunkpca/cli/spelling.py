"""The library's messages, with each option spelled as its flag."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection

_VALUE = r"""(?:"[^"]*"|'[^']*'|True|False|None|-?\d+(?:\.\d+)?)"""
_OPTION = re.compile(
    # Quoted text is a label of the user's, and stays as it is. So does a part of a path.
    r"(?<!\w)'[^']*'"
    rf"|(?<![\w/.\"-])(?P<name>[a-z_]+)(?![\w/]|[.-]\w)(?:=(?P<value>{_VALUE}))?"
    r"(?: \((?P<flag>-[^ )]+)(?P<rest> '[^']*'| [^)]*)?\))?"
)


def in_flags(message: str, flags: Collection[str]) -> str:
    """``solver="gram"`` becomes ``--solver gram``, and ``part (--part)`` becomes ``--part``."""

    def spell(found: re.Match[str]) -> str:
        name, value = found["name"] or "", found["value"]
        flag = "--" + name.replace("_", "-")
        # A bare name may be a plain word or a label, unless it opens the message as max_iter does.
        opens = "_" in name and not found.start()
        if flag not in flags or not (value or found["flag"] or opens):
            return found[0]
        flag = "-k" if name == "n_components" else flag
        if value is None:
            return flag + (found["rest"] or "")
        return flag if value == "True" else f"{flag} {shlex.quote(_unquoted(value))}"

    return _OPTION.sub(spell, re.sub(rf"(--[\w -]+) \([a-z_]+={_VALUE}\)", r"\1", message))


def _unquoted(value: str) -> str:
    return value[1:-1] if value[0] in "'\"" else value
