"""Fails the load of a model that would be ready while the converted model, which it calls, is not loaded.

Loading that from here isn't safe. On Triton 2.51, any error in `load_model` or `is_model_ready` can abort the server,
and both give one while it is starting. So the server's process is looked at first.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

import triton_python_backend_utils as triton

_LISTENING = "0A"


def require_loaded(name: str) -> None:
    """In any mode but explicit, Triton loads every model by itself."""
    server = Path(f"/proc/{os.getppid()}")
    try:
        flags = (server / "cmdline").read_bytes().decode(errors="replace")
        has_started = _listens(server)
    except OSError:
        return
    if not re.search(r"--model-control-mode[=\0]explicit\0", flags, re.IGNORECASE):
        return
    if not has_started and {name, "*"}.isdisjoint(re.findall(r"--load-model[=\0]([^\0]*)", flags)):
        raise triton.TritonModelException(f"It calls {name}, which would not be loaded. Add --load-model={name}.")
    if has_started and hasattr(triton, "is_model_ready") and not triton.is_model_ready(name):
        raise triton.TritonModelException(f"It calls {name}, which is not loaded. Load that first.")


def _listens(server: Path) -> bool:
    """Triton opens its ports once the models that it starts with are loaded."""
    sockets = set()
    for descriptor in (server / "fd").iterdir():
        with suppress(FileNotFoundError):
            sockets.add(os.readlink(descriptor))
    rows = [line.split() for table in (server / "net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return any(row[3] == _LISTENING and f"socket:[{row[9]}]" in sockets for row in rows)
