"""Runs the command, and kills it just before its Nth change to the disk, or copies what each such kill would leave."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

from tests.support.environment import PROJECT

_CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir"}


class Killer:
    """Imports the package once, and forks for each kill."""

    def __enter__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.killing"],
            cwd=PROJECT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"},
        )
        return self

    def __exit__(self, *exception):
        self._process.communicate(timeout=60)

    def killed_at(self, step, *words):
        """False once the command has fewer steps than that, and so ran to its end."""
        return self._ask(step, words)

    def _ask(self, when, words):
        print(json.dumps([when, *map(str, words)]), file=self._process.stdin, flush=True)
        status = int(self._process.stdout.readline())
        assert status in (0, -signal.SIGKILL)
        return bool(status)


def after_each_kill(folder, *words):
    """Yields with `folder` as a kill at each step would leave it, from one run. Its files get other inodes."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as copies:
        with Killer() as killer:
            assert not killer._ask([str(folder), copies], words)
        for copy in sorted(Path(copies).iterdir(), key=lambda path: int(path.name)):
            shutil.rmtree(folder)
            copy.rename(folder)
            yield


def _copy_if_changed(folder, target, seen):
    """Removing what isn't there is a step too, and changes nothing."""
    state = {path: path.is_dir() or path.read_bytes() for path in Path(folder).rglob("*")}
    if state not in seen:
        seen[:] = [state]
        shutil.copytree(folder, target, symlinks=True)


def _run(when, words):
    steps, seen, copying = itertools.count(1), [], threading.Lock()

    def before_a_change(event, arguments):
        if not (event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
            return
        if isinstance(when, int):
            if next(steps) == when:
                os.kill(os.getpid(), signal.SIGKILL)
        elif copying.acquire(blocking=False):
            _copy_if_changed(when[0], Path(when[1], str(next(steps))), seen)
            copying.release()

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.addaudithook(before_a_change)
    try:
        os._exit(app(words, standalone_mode=False) or 0)
    except BaseException:
        traceback.print_exc()
        os._exit(3)


if __name__ == "__main__":
    import migrate.api.update  # noqa: F401
    from migrate.cli.commands import app

    for line in sys.stdin:
        when, *words = json.loads(line)
        if not (child := os.fork()):
            _run(when, words)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
