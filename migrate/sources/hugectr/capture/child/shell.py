"""Reads shell text to find the Python scripts that it starts. Nothing here runs a command."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

_PYTHON = re.compile(r"i?python[\d.]*|\{sys\.executable\}|\x01?\$\{?PYTHON\w*\}?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_MPI = ("mpirun", "mpiexec", "horovodrun", "srun")
_LAUNCHERS = (*_MPI, "env", "time", "nohup", "sudo", "timeout", "numactl", "taskset", "nsys", "stdbuf", "exec")
_KEYWORDS = ("do", "then", "else", "elif", "if", "while", "until", "{", "export", "declare", "local", "readonly")
_NESTING = dict.fromkeys(("if", "case", "for", "while", "until", "{"), 1) | dict.fromkeys(
    ("fi", "esac", "done", "}"), -1
)
_PUNCTUATION = "();<>|&\n"
LITERAL_DOLLAR = "\0"
QUOTED = "\1"
"""Marks a word whose variables were in double quotes, so that their values aren't split."""


@dataclass
class ShellCommand:
    words: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    """The files that it is redirected to."""
    is_export: bool = False
    is_conditional: bool = False
    """Whether it takes the shell to tell if it runs, or how often."""

    def unsettled(self) -> list[str]:
        """The variables to which it gives a value that only the shell knows."""
        name = "".join(self.words[:1])
        if name == "shift":
            return list("123456789")
        if name in ("read", "unset", "let", "for") or re.match(r"\w+\+=", name):
            return [
                found[0] for word in self.words[: 2 if name == "for" else None] if (found := re.match(r"\w+", word))
            ]
        return list(self.variables) if self.is_conditional and not self.words else []

    def script(self) -> tuple[str, list[str]] | None:
        """The Python file that it starts, and that file's arguments."""
        if not self.words:
            return None
        names = [PurePath(word).name for word in self.words]
        if names[0].endswith(".py"):
            return self.words[0], self.words[1:]
        start = next((index for index, name in enumerate(names) if _PYTHON.fullmatch(name)), None)
        if start is None or (start and names[0] not in _LAUNCHERS):
            return None
        rest = self.words[start + 1 :]
        while rest and rest[0] != "-c":
            word = rest.pop(0)
            if word == "-m" and rest:
                return f"{rest[0].replace('.', '/')}.py", rest[1:]
            if word in ("-W", "-X"):
                del rest[:1]
            elif not word.startswith("-"):
                return word, rest
        return None

    def shell_script(self) -> list[str] | None:
        """The shell script that it starts, followed by that script's arguments."""
        words = self.words[1:] if self.words[:1] in (["bash"], ["sh"]) else self.words
        return words if words and words[0].endswith(".sh") else None

    def names_python(self) -> bool:
        return any(_PYTHON.fullmatch(PurePath(part).name) for word in self.words for part in word.split())

    def launcher_words(self) -> list[str]:
        end = next((index for index, word in enumerate(self.words) if _PYTHON.fullmatch(PurePath(word).name)), 0)
        return self.words[:end]

    def launcher_variables(self) -> dict[str, str]:
        return {found[1]: found[2] for word in self.launcher_words() if (found := _ASSIGNMENT.fullmatch(word))}

    def ranks(self) -> int | None:
        words = self.launcher_words()
        found = re.search(r" (?:-np?|--np|--ntasks)[ =]?(\d+)", " ".join(words))
        return int(found[1]) if found and PurePath(words[0]).name in _MPI else None

    def edited_files(self) -> list[str]:
        name, operands = "".join(self.words[:1]), self.words[1:]
        in_place = name in ("sed", "perl") and any(re.match(r"-\w*i|--in-place", word) for word in operands)
        if in_place or name in ("tee", "patch"):
            return self.outputs + operands
        return self.outputs + (operands[-1:] if name in ("cp", "mv", "ln") else [])


def commands(text: str) -> Iterator[ShellCommand]:
    text = re.sub(r"(?m)(\"[^\"\n]*\"|'[^'\n]*')|(?:^|(?<=\s))#.*", _without_comment, text.replace("\\\n", " "))
    lexer = shlex.shlex(re.sub(r"(?<=\s)\d(?=>)", "", text), posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = iter(list(lexer))
    except ValueError:  # An open quote, as in the text of a here-document.
        tokens = iter(re.findall(r"\n|\S+", text))
    command, depth = ShellCommand(), 0
    for token in tokens:
        if not token or token.strip(_PUNCTUATION):
            if not command.words:
                depth = max(0, depth + _NESTING.get(token, 0))
                command.is_conditional |= depth > 0
                command.is_export |= token == "export"
            if not command.words and (assignment := _ASSIGNMENT.fullmatch(token)):
                command.variables[assignment[1]] = assignment[2]
            elif command.words or token not in _KEYWORDS:
                command.words.append(token)
        elif ">" in token:
            command.outputs.append(next(tokens, ""))
        elif "<" in token:
            next(tokens, "")
        else:
            yield command
            is_test = command.is_conditional or "".join(command.words[:1]) in ("[", "[[", "test", "grep")
            command = ShellCommand(is_conditional="||" in token or ("&&" in token and is_test))
    yield command


def _without_comment(found: re.Match[str]) -> str:
    quoted = found[1] or ""
    if quoted.startswith("'"):
        return quoted.replace("$", LITERAL_DOLLAR)
    return quoted.replace("$", QUOTED + "$", 1)
