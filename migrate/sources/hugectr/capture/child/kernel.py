"""Runs a notebook's cells, and is what get_ipython() gives them. No shell line is ever run."""

import ast
import builtins
import contextlib
import errno
import os
import re
import shlex
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from . import overlay, relevance, shell, unknown
from .launcher import ScriptLauncher
from .magics import as_python
from .mirror import Mirror
from .report import report
from .statements import forget_variable, main_namespace, run_script, run_statement, top_level
from .unknown import Undecided, Unknown

_SHELL_MAGICS = ("bash", "sh", "script", "system", "sx", "sc", "!")
_PYTHON_MAGICS = ("time", "timeit", "capture", "prun")
_LOADING_MAGICS = ("load", "loadpy", "store", "dotenv", "python", "python3", "pushd", "popd")
_NETWORK = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "socket.bind")
_PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_DEEPEST_SHELL_SCRIPT = 3
_FIELD = re.compile(r"\$\$|\{\{|\}\}|\$(?P<name>[A-Za-z_][\w.]*)|\$?\{(?P<code>[^{}]+)\}")


class Kernel:
    def __init__(self, notebook: Path, mirror: Mirror, args: Sequence[str]) -> None:
        self._notebook = notebook
        self._launcher = ScriptLauncher(mirror, args)
        self._namespace = main_namespace(notebook)
        self._written: set[Path] = set()

    def run(self, cells: list[dict[str, Any]]) -> None:
        vars(builtins).update(get_ipython=lambda: self, display=print)
        os.system = self._os_system  # type: ignore[assignment]
        sys.path.insert(0, "")
        sys.addaudithook(_refuse_outside_world)
        steps = [
            (statement, filename)
            for cell in cells
            for filename in [f"{self._notebook}{cell['name']}"]
            for statement in _parsed("\n" * cell["offset"] + cell["source"], filename)
        ]
        for statement, filename in steps[: relevance.needed_count([statement for statement, _ in steps])]:
            self._run_statement(statement, filename)
        self._launcher.run_unused()

    def __getattr__(self, name: str) -> Unknown:
        return Unknown(f"get_ipython().{name}, which only Jupyter has")

    def system(self, line: str) -> Unknown:
        self._read_shell(self._expanded(line))
        return Unknown(f"the shell line at {report.place()}, which capture never runs. Write the value out")

    getoutput = system_raw = system_piped = system

    def magic(self, line: str) -> Any:
        name, _, rest = line.lstrip("%").partition(" ")
        return self.run_line_magic(name, rest)

    def run_line_magic(self, name: str, line: str) -> Any:
        if name in _SHELL_MAGICS or name == "mkdir":
            return self.system(f"mkdir {line}" if name == "mkdir" else line)
        if name == "cd":
            self._launcher.change_folder(self._words(line)[-1])
        elif name in ("env", "set_env") and (found := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", line.strip())):
            self._set_variable(found[1], found[2])
        elif name == "run":
            self._run_here(self._words(line))
        elif name in _PYTHON_MAGICS:
            self._run_body(re.sub(r"^(-[nrp] ?\d+\s+|-[a-z]\s+)*", "", line))
        elif name in _LOADING_MAGICS and (name != "store" or "-r" in line):
            report.warn(f"%{name} wasn't run, and the graph assumes that it sets nothing that the model uses.")
        return Unknown(f"%{name} at {report.place()}, whose result capture doesn't have. Write the value out")

    def run_cell_magic(self, name: str, line: str, body: str) -> None:
        if name in ("writefile", "file"):
            self._write(self._words(line), body)
        elif name in _PYTHON_MAGICS:
            self._run_body("\n" + body)
        elif name in _SHELL_MAGICS and (name != "script" or re.search(r"\b(ba|z)?sh\b", line)):
            words = next(shell.commands(self._expanded(line))).words
            self._read_shell(body, words[words.index("-s") + 1 :] if "-s" in words else ())
            for variable in re.findall(r"--(?:out|err)[ =](\w+)", line):
                self._namespace[variable] = Unknown(f"the shell cell at {report.place()}, which capture never runs")
        elif name not in ("script", "html", "markdown", "javascript", "js", "latex", "svg"):
            report.warn(f"this %%{name} cell wasn't run, and the graph assumes that the model doesn't depend on it.")

    def _run_statement(self, statement: ast.stmt, filename: str) -> None:
        self._namespace.pop("get_ipython", None)  # Some exports import IPython's own.
        models = len(report.models)
        problem = run_statement(statement, filename, self._namespace, may_fail=True)
        if problem and len(report.models) == models:
            place = f"{report.original_path(filename)}, line {statement.lineno}"
            self._launcher.note_unread(ast.unparse(statement), place, problem)

    def _os_system(self, line: str) -> Unknown:
        self._read_shell(line)
        return Unknown(f"os.system() at {report.place()}, which capture doesn't run for a notebook")

    def _run_body(self, source: str) -> None:
        frame = _callers_frame()
        filename = frame.f_code.co_filename
        for statement in _parsed("\n" * (frame.f_lineno - 1) + source, filename):
            self._run_statement(statement, filename)

    def _write(self, words: list[str], body: str) -> None:
        path, append = Path(words[-1]).expanduser().absolute(), bool({"-a", "--append"} & set(words))
        if not append:
            self._launcher.run_unused(path)
        # A pasted cell may name the very file that it is in. The blank line keeps the line numbers true.
        overlay.write(str(path), "\n" * (path == self._notebook) + body, append=append)
        self._written.add(path)
        self._launcher.note_written(path)

    def _set_variable(self, name: str, text: str) -> None:
        try:
            os.environ[name] = self._expanded(text, strict=True)
        except Undecided as error:
            forget_variable(name, unknown.handled(error))

    def _run_here(self, words: list[str]) -> None:
        """%run leaves the script's variables in the notebook."""
        index = next(index for index, word in enumerate(words) if not word.startswith("-"))
        path = Path(words[index] if Path(words[index]).suffix else f"{words[index]}.py").absolute()
        if path.suffix != ".py" or not path.is_file():
            report.warn(f"{path.name} wasn't run, and the graph assumes that the model doesn't depend on it.")
            return
        namespace = self._namespace if "-i" in words[:index] else {"__name__": "__main__", "__file__": str(path)}
        with self._launcher.running(path, words[index + 1 :]):
            run_script(path, namespace)
        self._namespace.update(namespace)

    def _read_shell(
        self,
        text: str,
        args: Sequence[str] = (),
        inherited: dict[str, str] | None = None,
        folder: str = ".",
        depth: int = 0,
    ) -> None:
        variables = {str(number): word for number, word in enumerate(args, 1)} | (inherited or {})
        exported, exports_all, folders = {*os.environ, *(inherited or ())}, False, [folder]
        for command in shell.commands(text):
            name, folder = "".join(command.words[:1]), folders[-1]
            if command.is_export or (exports_all and not command.words):
                exported |= {*command.variables, *command.words}
            if not command.words or command.is_export:
                for variable, value in command.variables.items():
                    variables[variable] = self._launcher.resolved(value, variables)
            for variable in command.unsettled():
                variables[variable] = self._launcher.placeholder(f"the shell, which capture never runs (${variable})")
            environment = {key: value for key, value in variables.items() if key in exported}
            if name == "set":
                exports_all |= any(re.fullmatch(r"-\w*a\w*|allexport", word) for word in command.words)
            elif name == "popd" or command.words == ["cd", "-"]:
                folders = folders[:-1] or folders
            elif name in ("cd", "pushd"):
                folders.append(str(Path(folder, self._launcher.resolved(command.words[-1], variables))))
            elif name == "mkdir":
                for word in command.words[1:]:
                    with contextlib.suppress(OSError, ValueError):
                        if not word.startswith("-"):
                            Path(folder, self._launcher.resolved(word, variables)).mkdir(parents=True, exist_ok=True)
            elif name in ("source", ".") and ".py" in text:
                report.warn(f"`{shlex.join(command.words)}` wasn't run, so the script lacks any variable that it sets.")
            elif (started := command.shell_script()) and depth < _DEEPEST_SHELL_SCRIPT:
                script, *given = (self._launcher.resolved(word, variables) for word in started)
                own = {key: self._launcher.resolved(value, variables) for key, value in command.variables.items()}
                self._read_shell(relevance.text_of(Path(folder, script)), given, environment | own, folder, depth + 1)
            self._launcher.follow(command, variables, environment, folder)
            self._note_edits(command, folder)

    def _note_edits(self, command: shell.ShellCommand, folder: str) -> None:
        for path in (Path(os.path.normpath(Path(folder, file).absolute())) for file in command.edited_files()):
            sources = [Path(folder, word) for word in command.words if word.endswith(".py")]
            is_derived = path.suffix == ".py" and not path.is_file()
            is_derived &= any(source.name != path.name and self._launcher.trains(source) for source in sources)
            if is_derived or path in self._written or str(path) in overlay.opened_for_writing:
                overlay.forget(
                    str(path),
                    f"{path.name}, which the shell line at {report.place()} changes. Capture never runs such a "
                    "line, so make that change in the cell that writes the file",
                )
            elif path.suffix == ".py" and self._launcher.trains(path):
                report.warn(f"this shell line wasn't run, and the graph assumes that {path.name} has its change.")

    def _words(self, line: str) -> list[str]:
        return shlex.split(self._expanded(line, strict=True))

    def _expanded(self, line: str, strict: bool = False) -> str:
        """With $name and {expression} filled in, as IPython does. An unknown one is left for the launcher to refuse."""

        def value(found: re.Match[str]) -> str:
            code = found["name"] or found["code"]
            if code is None:
                return found[0][0]
            if found["name"] and line[: found.start()].count("'") % 2:
                return found[0]
            code, _, form = code.partition(":") if re.fullmatch(r"[\w.]+:[\w.]+", code) else (code, "", "")
            try:
                return format(eval(code, self._namespace | dict(_callers_frame().f_locals)), form)
            except Undecided as error:
                if strict:
                    raise
                return self._launcher.placeholder(unknown.handled(error))
            except Exception:
                return found[0]

        return _FIELD.sub(value, line)


def _callers_frame() -> FrameType:
    """That of the cell, or of the function in it, that has the magic."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    return frame


def _parsed(source: str, filename: str) -> list[ast.stmt]:
    try:
        return top_level(ast.parse(as_python(source), filename).body)
    except (SyntaxError, ValueError) as error:
        place, message = report.explain(error)
        report.warnings.append(f"{place or filename}: this cell was left out, as it isn't Python ({message}).")
        report.skipped.append(f"{place or filename}: {message}")
        if re.search(r"\bModel\(|\.add\(", source):
            report.stop(f"{place or filename}: {message}")
        return []


def _refuse_outside_world(event: str, _: tuple[Any, ...]) -> None:
    if event in _NETWORK or event in _PROGRAMS:
        what = "use the network" if event in _NETWORK else "start a program"
        if not any("importlib" in frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)):
            report.refused.append(f"{report.place()}: capture lets no notebook {what}, and the code went on without.")
        raise PermissionError(errno.EACCES, f"capture lets no notebook {what}")
