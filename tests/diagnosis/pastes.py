"""What happens to a log on the way to a bug report."""

import html
import json
import re
import textwrap

from tests.diagnosis.logs import glog


def _each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def _broken_at(width):
    return _each_line(lambda line: "\n".join(line[at : at + width] for at in range(0, len(line), width)))


def _in_new_format(header):
    def change(text):
        before, *parts = re.split(f"([IWE]){re.escape(glog('')[1:-1])}", text)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return before + "".join(
            f"{header.format(level)} 7 server.cc:1] {json.dumps(words.rstrip())}\n" for level, words in pairs
        )

    return change


PASTES = {
    "as it is": lambda text: text,
    "new format": _in_new_format("{}0314 09:26:53.589793"),
    "ISO 8601 format": _in_new_format("2025-03-14T09:26:53Z {}"),
    "in a report": lambda text: (
        f"**Description**\nIt fails. Don't know why | help\n```shell\n{text}```\n2 GPUs, thanks!\n"
    ),
    "wrapped at words": _each_line(lambda line: textwrap.fill(line, 72)),
    "wrapped within words": _broken_at(61),
    "wrapped and quoted": lambda text: _each_line(lambda line: f"> > {line}")(_broken_at(80)(text)),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "on one line": lambda text: " ".join(text.split()),
    "compose": _each_line(lambda line: f"\x1b[36mtriton-1  |\x1b[0m {line}"),
    "kubectl": lambda text: _each_line(lambda line: f"[pod/t-5d/triton] 2025-03-14T09:26:53.58Z {line}")(
        _broken_at(90)(text)
    ),
    "containerd": _each_line(lambda line: f"2025-03-14T09:26:53.589793238+01:00 stderr F {line}"),
    "docker json": _each_line(lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"})),
    "journal": _each_line(lambda line: f"Mar 14 09:26:53 gpu01 tritonserver[7]: {line}"),
    "mpi": _each_line(lambda line: f"[1,0]<stderr>:{line}"),
    "unknown prefix": _each_line(lambda line: f"(ServeReplica pid=41) {line}"),
    "coloured words": lambda text: text.replace(" to ", " \x1b[1;31mto\x1b[0m ").replace(" not ", " ^[[1mnot^[[0m "),
    "html": lambda text: html.escape(text).replace("\n", "<br>"),
    "markdown": lambda text: text.replace("_", "\\_").replace("[", "\\["),
    "smart quotes": lambda text: text.replace(" '", " \u2018").replace("'", "\u2019"),
    "python string": repr,
    "notebook": lambda text: json.dumps(text.splitlines(keepends=True), indent=1),
    "windows": lambda text: text.replace("\n", "\r\n"),
}
