"""The child's entry point: sets the stage, runs the script as __main__, and reports how it ended."""

import atexit
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from . import imports, instrumentation, overlay, packages, statements
from .guard import Guard
from .kernel import Kernel
from .mirror import Mirror
from .report import report


def main(scratch: Path) -> None:
    job = json.loads((scratch / "job.json").read_bytes())
    script = Path(job["script"])
    report.folder = scratch / "reports"
    signal.signal(signal.SIGUSR1, lambda *_: report.stop(job["timeout_message"]))
    threading.Thread(target=_end_with_parent, args=(job["parent"],), daemon=True).start()
    threading.excepthook = lambda raised: _report_end(raised.exc_value)

    mirror = Mirror(scratch, script.parent, Path(job["caller_folder"]))
    report.original_path = mirror.original
    for argument in job["args"]:
        mirror.fetch(Path(os.path.normpath(mirror.folder / argument.split("=")[-1])))
    os.chdir(mirror.folder)
    os.environ["PWD"] = sys.path[0] = str(mirror.folder)
    sys.argv = [str(mirror.folder / script.name), *job["args"]]
    packages.install(job["nodes"])
    cells = job["cells"]
    Guard(scratch, mirror, [Path(folder) for folder in job["read_only"]] if cells is None else [Path("/")]).install()
    overlay.install(scratch, takes_all_writes=cells is not None)
    for module in imports, instrumentation, statements:
        module.install()

    # Handlers run after the script's threads have ended, the first registered last.
    atexit.register(report.write)
    try:
        file = Path(sys.argv[0])
        if cells is None:
            statements.run_script(file, statements.main_namespace(file))
        else:
            Kernel(file, mirror, job["args"]).run(cells)
    except BaseException as error:
        if _report_end(error):
            os._exit(1)


def _report_end(error: BaseException | None) -> bool:
    """Whether the end was a failure."""
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return False
    report.fail_with(error)
    return True


def _end_with_parent(parent: int) -> None:
    """A parent that was killed can't enforce the time limit."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)
