"""Numbers and names, worded for people."""

import re
from collections.abc import Iterable

from migrate.errors import InputError


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} bytes" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def parse_size(given: int | str, flag: str) -> int:
    """Bytes, from a number or from text such as 4kB, 1.5GB or 64MiB."""
    found = re.fullmatch(r"(\d{1,19}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", without_marks(str(given)).strip().lower())
    if not found:
        raise InputError(f"{flag} should be a size such as 4kB or 40GB, not {given!r}.")
    return round(float(found[1]) * int((1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")))


def whole_numbers(text: str) -> list[int] | None:
    """With commas or spaces between, as typed or as pasted from a Python list. None for any other text."""
    bare = without_marks(text).strip().strip("[]()").strip().rstrip(",")
    try:
        return [int(word) for word in re.split(r"\s*,\s*|\s+", bare)]
    except ValueError:
        return None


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
