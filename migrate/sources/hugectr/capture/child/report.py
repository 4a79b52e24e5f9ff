"""What the child tells its parent. It is rewritten at each event, so that it outlives a crash."""

import json
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

_OWN_FOLDER = str(Path(__file__).parent)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class ChildReport:
    def __init__(self) -> None:
        self.folder = Path()
        self.original_path: Callable[[str], str] = str
        self.models: list[Callable[[], dict[str, Any]]] = []
        self.warnings: list[str] = []
        self.failure: dict[str, str] | None = None

    def place(self, frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
        """The innermost file and line that are the user's own; `frames` come innermost first."""
        for frame, line in traceback.walk_stack(sys._getframe()) if frames is None else frames:
            name = frame.f_code.co_filename
            if not name.startswith(("<", _OWN_FOLDER, *_LIBRARIES)):
                return f"{self.original_path(name)}, line {line}"
        return ""

    def warn(self, message: str) -> None:
        self.warnings.append(f"{self.place()}: {message}")

    def fail(self, place: str, message: str) -> None:
        self.failure = self.failure or {"place": place, "message": message}
        self.write()

    def fail_with(self, error: BaseException) -> None:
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
        self.fail(place, self.original_path(message))

    def stop(self, message: str) -> NoReturn:
        """End the script here. An exception could be caught, and the graph would lack a part."""
        self.fail(self.place(), message)
        os._exit(1)

    def write(self) -> None:
        content = {
            "models": [describe() for describe in self.models],
            "warnings": self.warnings,
            "failure": self.failure,
        }
        # Scripts may train in a forked process, which then has a report of its own.
        draft = self.folder / f"{os.getpid()}.draft"
        draft.write_text(json.dumps(content), encoding="utf-8")
        draft.replace(draft.with_suffix(".json"))


report = ChildReport()
