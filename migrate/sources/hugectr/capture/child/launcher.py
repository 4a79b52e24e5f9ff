"""Runs the training scripts that a notebook writes or starts, each in a fork of the notebook's process."""

import contextlib
import importlib
import os
import re
import shlex
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import mpi, overlay, unknown
from .imports import is_users_module
from .mirror import Mirror
from .model import Model
from .releases import evidence
from .relevance import is_training_script, text_of
from .report import report
from .shell import LITERAL_DOLLAR, QUOTED, ShellCommand
from .statements import forget_variable, main_namespace, run_script
from .unknown import Undecided

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})|[$`]")


class ScriptLauncher:
    def __init__(self, mirror: Mirror, args: Sequence[str]) -> None:
        self._mirror = mirror
        self._args = list(args)
        self._unused: dict[Path, str] = {}
        self._all_written: set[Path] = set()
        self._reasons: dict[str, str] = {}

    def placeholder(self, reason: str) -> str:
        """Shell text for an unknown value. It matters only if a training script is given it."""
        self._reasons[name := f"UNKNOWN_{len(self._reasons)}"] = reason
        return f"${{{name}}}"

    def resolved(self, word: str, variables: dict[str, str]) -> str:
        """Shell text for the value that `word` has now."""
        try:
            return self._filled(word, variables).replace("$", LITERAL_DOLLAR)
        except Undecided as error:
            return self.placeholder(unknown.handled(error))

    def note_written(self, path: Path) -> None:
        importlib.invalidate_caches()
        if path.suffix == ".py":
            self._all_written.add(path)
            self._unused.setdefault(path, report.place())

    def change_folder(self, name: str) -> None:
        folder = self._in_mirror(Path(name).expanduser())
        self._mirror.fetch(folder)
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)

    def follow(self, command: ShellCommand, variables: dict[str, str], exported: dict[str, str], folder: str) -> None:
        if (started := command.script()) is None:
            if command.names_python() or command.words[:1] == ["torchrun"]:
                place = report.place()
                self.note_unread(" ".join(command.words), place, f"{place}: capture can't follow this shell line")
            return
        name, args = started
        try:
            name, folder = self._filled(name, variables), self._filled(folder, variables)
        except Undecided as error:
            reason = unknown.handled(error)
            if "$" in Path(name).name:
                report.add_lost_model(report.place(), f"{report.place()}: the script's name is a value from {reason}")
        path = self._found(Path(folder, name))
        if self.trains(path):
            own = exported | command.variables | command.launcher_variables()
            self._fork(path, args, report.place(), folder, variables, own, command.ranks())

    def note_unread(self, code: str, place: str, problem: str) -> None:
        """`code` didn't run. If it starts a training script, the script's default arguments may be the wrong ones."""
        for name in dict.fromkeys(re.findall(r"[\w./-]+\.py\b", code)):
            path = self._found(Path(name))
            if not self.trains(path):
                continue
            if self._args:
                self._unused.setdefault(path, place)
            else:
                self._unused.pop(path, None)
                report.add_lost_model(place, problem, path.name, wants_arguments=True)

    def run_unused(self, only: Path | None = None) -> None:
        """A script that no line starts was meant for a terminal."""
        imported = {vars(module)["__file__"] for module in list(sys.modules.values()) if is_users_module(module)}
        imported.discard(vars(sys.modules["__main__"]).get("__file__"))
        for path, place in list(self._unused.items()):
            if only not in (None, path) or str(path) in imported or self._is_imported_by_another(path):
                continue
            if self.trains(path):
                if not self._args and re.search(r"\bargv\b|parse_(known_)?args", text_of(path)):
                    report.warnings.append(
                        f"{place}: no line starts {path.name}, so it ran without arguments. If training gave it some, "
                        "pass them to capture, as in -- ARGS."
                    )
                self._fork(path, [], place, ".", {}, {}, None)

    @contextlib.contextmanager
    def running(self, path: Path, args: Sequence[str]) -> Iterator[None]:
        self._unused.pop(path, None)
        before = sys.argv, report.command
        sys.argv = [str(path), *(self._args or args)]
        report.command = report.original_path(shlex.join([path.name, *sys.argv[1:]]))
        try:
            yield
        except SystemExit as end:
            if end.code not in (None, 0):
                raise
        finally:
            sys.argv, report.command = before

    def _is_imported_by_another(self, path: Path) -> bool:
        statement = re.compile(rf"(?m)^\s*(from|import)\s.*\b{re.escape(path.stem)}\b")
        return any(statement.search(text_of(other)) for other in self._all_written - {path})

    def _found(self, path: Path) -> Path:
        """Shell lines may have moved a script that a cell wrote."""
        path = Path(os.path.normpath(path.absolute()))
        namesakes = [written for written in self._all_written if written.name == path.name]
        return namesakes[0] if len(namesakes) == 1 and not path.is_file() else path

    def trains(self, path: Path) -> bool:
        try:
            return is_training_script(path)
        except Undecided as error:
            unknown.handled(error)
            return True

    def _in_mirror(self, path: Path) -> Path:
        path = Path(os.path.normpath(path.absolute()))
        return path if path.is_relative_to(self._mirror.root) else self._mirror.root / path.relative_to("/")

    def _filled(self, word: str, variables: dict[str, str]) -> str:
        def value(found: re.Match[str]) -> str:
            name = found[1] or found[2] or ""
            if name in variables:
                return self._filled(variables[name], {})
            known = str(Path.cwd()) if name == "PWD" else os.environ.get(name, found[3])
            if known is None:
                unknown.undecided(self._reasons.get(name, f"the shell, which capture never runs ({found[0]})"))
            return known

        return _VARIABLE.sub(value, word).replace(LITERAL_DOLLAR, "$").replace(QUOTED, "")

    def _arguments(self, words: list[str], variables: dict[str, str]) -> Iterator[str]:
        for word in words:
            text = self._filled(word, variables)
            yield from text.split() if "$" in word and QUOTED not in word else [text]

    def _fork(
        self,
        path: Path,
        args: list[str],
        place: str,
        folder: str,
        variables: dict[str, str],
        environment: dict[str, str],
        ranks: int | None,
    ) -> None:
        self._unused.pop(path, None)
        command = shlex.join([path.name, *(self._args or args)]).replace(LITERAL_DOLLAR, "$").replace(QUOTED, "")
        if child := os.fork():
            if os.waitpid(child, 0)[1]:
                report.add_lost_model(place, f"{place}: {path.name} ended abruptly", command)
            return
        try:
            report.restart(command, place)
            Model.created.clear()
            evidence.reset()
            self._prepare(path, folder, variables, environment, ranks)
            with self.running(path, self._args or list(self._arguments(args, variables))):
                run_script(path, main_namespace(path))
            for thread in threading.enumerate():
                if not thread.daemon and thread is not threading.current_thread():
                    thread.join()
        except Undecided as error:
            report.fail(place, f"{path.name} needs a value from {error}", wants_arguments=True)
        except BaseException as error:
            report.fail_with(error)
        finally:
            report.write()
            os._exit(0)

    def _prepare(
        self, path: Path, folder: str, variables: dict[str, str], environment: dict[str, str], ranks: int | None
    ) -> None:
        for name, module in list(sys.modules.items()):
            if is_users_module(module) and name != "__main__":
                del sys.modules[name]
        for name, text in environment.items():
            try:
                os.environ[name] = self._filled(text, variables)
            except Undecided as error:
                forget_variable(name, unknown.handled(error))
        self.change_folder(folder)
        sys.path.insert(0, str(path.parent))
        sys.path.insert(0, str(Path(overlay.for_reading(path)).parent))
        if ranks:
            mpi.install(ranks)
