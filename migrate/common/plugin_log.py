"""The plugin's own error lines. They hold the cause, where TensorRT's and Triton's say only that something failed."""

import re
from collections.abc import Iterable

_ERROR = re.compile(r"\[HPS_TRT\] error:.*|\[HCTR\]\[[\d:.]+\]\[ERROR\].*")
_MOST = 4


def plugin_errors(lines: Iterable[str]) -> list[str]:
    """Ours or Merlin's. One may start in the middle of a line that another thread was writing."""
    return list(dict.fromkeys(found[0] for found in map(_ERROR.search, lines) if found))[:_MOST]
