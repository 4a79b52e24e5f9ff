"""Runs the command, and kills it just before its Nth change to the disk."""

import itertools
import json
import os
import signal
import subprocess
import sys
import traceback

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
        print(json.dumps([step, *map(str, words)]), file=self._process.stdin, flush=True)
        status = int(self._process.stdout.readline())
        assert status in (0, -signal.SIGKILL)
        return bool(status)


def _run(step, words):
    steps = itertools.count(1)

    def die_on_time(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in _CHANGES) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.addaudithook(die_on_time)
    try:
        os._exit(app(words, standalone_mode=False) or 0)
    except BaseException:
        traceback.print_exc()
        os._exit(3)


if __name__ == "__main__":
    import migrate.api.update  # noqa: F401
    from migrate.cli.commands import app

    for line in sys.stdin:
        step, *words = json.loads(line)
        if not (child := os.fork()):
            _run(step, words)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
