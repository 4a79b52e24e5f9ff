"""The parent of a tritonserver, which ends it as soon as the process that asked for it is gone, however that went.

It is run as a script, with the standard library alone, and leads a process group of its own. The kernel's signal on a
parent's death wouldn't do by itself: that comes when the starting thread ends, and it clears nothing away.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ORDERS_VARIABLE = "HPS_MIGRATE_GUARD"
_PR_SET_PDEATHSIG = 1


def remove_regions(prefix: str) -> None:
    """The shared memory that a killed Python backend leaves."""
    for region in Path("/dev/shm").glob(f"{prefix}*"):
        region.unlink(missing_ok=True)


def _guard(owner: int, command: list[str], environment: dict[str, str], prefix: str, scratch: str | None) -> int:
    prctl, guard = ctypes.CDLL(None).prctl, os.getpid()

    def end_with_the_guard() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != guard:
            os._exit(1)

    try:
        server = subprocess.Popen(command, env=os.environ | environment, preexec_fn=end_with_the_guard)
    except OSError as error:
        print(f"error: could not run {command[0]}: {error.strerror}")
        return 1
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    while os.getppid() == owner:
        with suppress(subprocess.TimeoutExpired):
            status = server.wait(0.1)
            return status if status >= 0 else 128 - status
    try:
        server.kill()
        server.wait()
        remove_regions(prefix)
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os.killpg(guard, signal.SIGKILL)  # The Python backend's stubs, and this process.
    return 1


if __name__ == "__main__":
    sys.exit(_guard(**json.loads(os.environ.pop(ORDERS_VARIABLE))))
