"""What the child tells its parent. It is rewritten at each event, so that it outlives a crash."""

import json
import linecache
import os
import re
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

_OWN_FOLDER = str(Path(__file__).parent)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def is_own_file(name: str) -> bool:
    return name.startswith(_OWN_FOLDER)


def is_users_file(name: str) -> bool:
    return not name.startswith(("<", _OWN_FOLDER, *_LIBRARIES)) and "-packages/" not in name


class ChildReport:
    def __init__(self) -> None:
        self.folder = Path()
        self.original_path: Callable[[str], str] = str
        self.doubts: list[str] = []
        """Warnings that apply only if a graph is finished after them, here or in a script that is started."""
        self.restart("", "")

    def restart(self, command: str, started_at: str) -> None:
        """For a script that a notebook starts with `command`."""
        self.command, self.started_at = command, started_at
        self.models: list[Callable[[], dict[str, Any]]] = []
        self.warnings: list[str] = []
        self.missing: list[str] = []
        self.skipped: list[str] = []
        self.refused: list[str] = []
        """Warnings that apply only if the running statement succeeds."""
        self.failure: dict[str, Any] | None = None

    def place(self, frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
        """The innermost file and line that are the user's own; `frames` come innermost first."""
        for frame, line in traceback.walk_stack(sys._getframe()) if frames is None else frames:
            if is_users_file(name := frame.f_code.co_filename):
                return f"{self.original_path(name)}, line {line}"
        return ""

    def origin(self, place: str) -> dict[str, Any]:
        """What tells a model that is created now from the others."""
        return {"place": place, "command": self.command, "started_at": self.started_at, "order": time.monotonic_ns()}

    def add_lost_model(self, place: str, problem: str, command: str = "", wants_arguments: bool = False) -> None:
        facts = self.origin(place) | {"graph": None, "problem": problem, "command": command or self.command}
        self.models.append(lambda: facts | {"wants_arguments": wants_arguments})
        self.write()

    def warn(self, message: str) -> None:
        self.warnings.append(f"{self.place()}: {message}")

    def doubt(self, message: str) -> None:
        if (placed := f"{self.place()}: {message}") not in self.doubts:
            self.doubts.append(placed)

    def fail(self, place: str, message: str, wants_arguments: bool = False) -> None:
        self.failure = self.failure or {"place": place, "message": message, "wants_arguments": wants_arguments}
        self.write()

    def fail_with(self, error: BaseException) -> None:
        self.fail(*self.explain(error), wants_arguments=_is_for_want_of_arguments(error))

    def explain(self, error: BaseException) -> tuple[str, str]:
        """Its place and its message."""
        place = self.place(reversed(list(traceback.walk_tb(error.__traceback__))))
        message = f"{type(error).__name__}: {error}"
        if isinstance(error, SystemExit):
            code = error.code
            message = f"it exited with status {code}" if isinstance(code, int) else f"it exited: {code}"
        elif isinstance(error, SyntaxError) and error.filename and error.lineno:
            place = f"{self.original_path(error.filename)}, line {error.lineno}"
            message = f"{type(error).__name__}: {error.msg}"
        elif isinstance(error, ModuleNotFoundError):
            message += ". Install it beside hps-migrate, or take the import out of a copy of the script"
        return place, self.original_path(message)

    def stop(self, message: str) -> NoReturn:
        """End the script here. An exception could be caught, and the graph would lack a part."""
        self.fail(self.place(), message)
        os._exit(1)

    def write(self) -> None:
        content = {
            "models": [describe() for describe in self.models],
            "warnings": self.warnings,
            "failure": self.failure,
            "missing": self.missing,
            "skipped": self.skipped,
            "script": self.origin(self.started_at) if self.started_at else None,
        }
        # Scripts may train in a forked process, which then has a report of its own.
        draft = self.folder / f"{os.getpid()}.draft"
        draft.write_text(json.dumps(content), encoding="utf-8")
        draft.replace(draft.with_suffix(".json"))


def _is_for_want_of_arguments(error: BaseException) -> bool:
    """A parser complained, or the code that failed reads its command line and was given none."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(Path(code.co_filename).name in ("argparse.py", "optparse.py") for code in codes):
        return True
    files = {code.co_filename for code in codes if is_users_file(code.co_filename)}
    text = "".join(line for file in files for line in linecache.getlines(file))
    reads_them = re.search(r"\bargv\b|parse_(known_)?args|\b(click|absl|fire|typer)\b", text)
    return len(sys.argv) < 2 and bool(reads_them) and not isinstance(error, ImportError | SyntaxError)


report = ChildReport()
