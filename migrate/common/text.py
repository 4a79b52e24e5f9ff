"""Numbers and names, worded for people."""

import re
from collections.abc import Iterable


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} bytes" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[object], most: int = 8) -> str:
    words = [str(item) for item in items]
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file can't drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def without_marks(text: str) -> str:
    """Drop the invisible marks that come with text from a file, as in "$(cat FILE)", or from a web page.

    The shell drops the NULs of a UTF-16 file, which leaves its byte-order mark as two bytes that aren't UTF-8.
    """
    return re.sub("[\ufeff\u200b\u200e\u200f\u2060\x1a]|\udcff\udcfe|\udcfe\udcff", "", text)
