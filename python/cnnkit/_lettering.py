"""Users' names in matplotlib's figures, exactly as they are spelt."""

import functools
import unicodedata
from collections.abc import Iterable
from typing import Any

from cnnkit._extras import require


def verbatim(names: Iterable[str], family: str | None = None) -> dict[str, Any]:
    """The text properties under which no name is read as a formula, or lacks a letter."""
    families = [family] if family else require("matplotlib", "plot").rcParams["font.family"]
    fonts = require("matplotlib.font_manager", "plot")
    first = fonts.findfont(fonts.FontProperties(family=families))
    missing = {ord(letter) for name in names for letter in name if not letter.isascii()}
    missing -= _letters(first)
    spares = []
    for font in fonts.fontManager.ttflist if missing else ():
        # matplotlib's last resort has a box for every letter.
        if missing & _letters(font.fname) and not font.name.startswith("Last Resort"):
            spares.append(font.name)
            missing -= _letters(font.fname)
    return {"parse_math": False, "usetex": False, "fontfamily": [*families, *spares]}


def letter_count(names: Iterable[str]) -> int:
    """The length of the longest line, in which a wide letter counts twice."""
    lines = (line for name in names for line in name.split("\n"))
    widths = (sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line) for line in lines)
    return max(widths, default=0)


@functools.lru_cache(maxsize=4)
def _letters(path: str) -> frozenset[int]:
    return frozenset(require("matplotlib.font_manager", "plot").get_font(path).get_charmap())
