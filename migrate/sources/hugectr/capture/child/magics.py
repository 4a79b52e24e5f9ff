"""Turns IPython's own syntax into calls of get_ipython(), as nbconvert does. Every line keeps its number."""

import ast
import io
import re
import textwrap
import tokenize

_ESCAPE = re.compile(r"(?P<start>\s*(?:[\w.,()\[\]'\" ]+=\s*)?)(?P<mark>!!?(?!=)|%(?=[A-Za-z]))(?P<rest>.*)", re.S)
_HELP = re.compile(r"(\s*)(\?{1,2}[\w.%*]+|[\w.%*]+\?{1,2})\s*")
_WITHOUT_PERCENT = re.compile(r"(\s*)(ls|ll|cd|pwd|cat|cp|mv|rm|mkdir|rmdir|pip|conda|env|run)(\s+[^\s=(].*)", re.S)


def as_python(source: str) -> str:
    if cell := re.match(r"((?:[ \t]*\n)*)[ \t]*%%(\S+)[ \t]*(.*)\n?", source):
        body = source[cell.end() :]
        body += "" if body.endswith("\n") else "\n"
        return f"{cell[1]}get_ipython().run_cell_magic({cell[2]!r}, {cell[3].strip()!r}, {body!r})"
    if _parses(source) and not _WITHOUT_PERCENT.fullmatch(source.strip()):
        return source
    lines, done = iter(textwrap.dedent(source).split("\n")), list[str]()
    for line in lines:
        if _translated(line) is None or _is_within_statement(done):
            done.append(line)
            continue
        joined = 0
        while line.endswith("\\"):
            line, joined = f"{line[:-1]} {next(lines, '')}", joined + 1
        done += [_translated(line) or line, *[""] * joined]
    return "\n".join(done)


def _translated(line: str) -> str | None:
    if found := _HELP.fullmatch(line):
        return f"{found[1]}pass"
    if found := _WITHOUT_PERCENT.fullmatch(line):
        line = f"{found[1]}%{found[2]}{found[3]}"
    if not (found := _ESCAPE.fullmatch(line)) or len(re.findall(r"['\"]", found["start"])) % 2:
        return None
    if found["mark"] != "%":
        return f"{found['start']}get_ipython().system({found['rest']!r})"
    name, _, rest = found["rest"].partition(" ")
    if name == "time" and found["start"].strip():
        return found["start"] + rest
    return f"{found['start']}get_ipython().run_line_magic({name!r}, {rest.strip()!r})"


def _is_within_statement(lines: list[str]) -> bool:
    """Whether a string or a bracket is open, or the last line is continued."""
    try:
        for _ in tokenize.generate_tokens(io.StringIO("\n".join(lines) + "\n").readline):
            pass
    except (tokenize.TokenError, SyntaxError):
        return True
    return False


def _parses(source: str) -> bool:
    try:
        ast.parse(source)
    except (SyntaxError, ValueError):
        return False
    return True
