"""The manual is true: its commands run and print what it shows, its links lead somewhere, and it is current.

To write a page that this checks:

- Blocks fenced as `sh` or `python` are run in order, in a folder of the page's own with a copy of `sample_models`.
  Each line of an `sh` block is a command of its own, and must exit with 0 unless it ends in `# exits 1` or `# exits 2`.
- `hps-migrate serve REPO &` starts Triton, and `kill $!` stops it. Call it at 127.0.0.1, ports 8000 to 8002.
- A block fenced as `output` is all that the last command before it printed: standard error, then standard output.
  Prose may stand between the two. In it:
    - a line of `...` stands for any number of lines, and `...` within a line for any text, such as a time;
    - the page's folder is `/home/me`;
    - a figure with a decimal point may be off by 1%, and one under 1e-5 is rounding noise that equals any other such;
    - blank lines and the widths of spaces don't count.
- Round a NumPy array before printing it. Its last digits differ between processors, and NumPy pads to suit them.
- The output is that of a machine with no TensorRT, so `convert` and `update` don't look for one here.
- Blocks that are indented or fenced as anything else are not run or checked. They are for what needs a GPU, an
  installation or the reader's own files.
"""

import math
import os
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import migrate
from migrate.engine.toolkit import NotGpuHostError
from tests.support.cases import cli
from tests.support.environment import PROJECT
from tests.support.triton import serving

DOCS = sorted(PROJECT.glob("docs/**/*.md"))
PAGES = [PROJECT / "README.md", *DOCS, *sorted(PROJECT.glob("sample_models/*/README.md"))]
FIGURE = r"(?<![\w.])\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+)(?!\w|\.\d)"
OWN_TESTS = "pytriton.md", "production.md"
"""These pages need servers of their own."""


def blocks(page):
    return re.findall(r"^```(sh|python|output)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def named(page):
    return str(page.relative_to(PROJECT))


def line_matches(shown, printed):
    parts = re.split(rf"(\.\.\.|{FIGURE})", shown)
    pattern = "".join(
        re.escape(part) if n % 2 == 0 else ".*" if part == "..." else f"({FIGURE})" for n, part in enumerate(parts)
    )
    found = re.fullmatch(pattern, printed)
    figures = [float(part) for part in parts[1::2] if part != "..."]
    return bool(found) and all(
        math.isclose(a, b, rel_tol=0.01) or max(a, b) < 1e-5
        for a, b in zip(figures, map(float, found.groups()), strict=True)
    )


def matches(shown, printed):
    shown, printed = ([" ".join(line.split()) for line in t.splitlines() if line.strip()] for t in (shown, printed))
    reached = {0}
    for line in shown:
        if line == "...":
            reached = set(range(min(reached), len(printed) + 1))
        elif not (reached := {n + 1 for n in reached if n < len(printed) and line_matches(line, printed[n])}):
            return False
    return len(printed) in reached


class Terminal(ExitStack):
    """Runs a page's commands in the current folder, and keeps what the last one printed."""

    def __init__(self):
        super().__init__()
        self.addresses = {}
        self.printed = ""

    def run(self, line):
        words = shlex.split(line, comments=True)
        status = int(found[1]) if (found := re.search(r"# exits (\d)$", line)) else 0
        if words[:2] == ["hps-migrate", "serve"] and words[3:] == ["&"]:
            server = self.enter_context(serving(Path(words[2])))
            urls = server.http_url, server.grpc_url, server.metrics_url
            self.addresses = {f"127.0.0.1:{8000 + n}": url.split("/")[2] for n, url in enumerate(urls)}
            self.keep(str(server))
        elif words == ["kill", "$!"]:
            self.close()
            self.addresses, self.printed = {}, ""
        elif words[:1] == ["hps-migrate"] and not re.search(r"[$|&;<>*~`]", line):
            # In this process, which saves a second of imports.
            result = cli(*map(self.redirected, words[1:]))
            assert result.exit_code == status, f"{line}\n{result.stderr}\n{result.stdout}"
            self.keep(result.stderr + result.stdout)
        elif words:
            self.start(["bash", "-c"], line, status)

    def start(self, program, text, status=0):
        done = subprocess.run([*program, self.redirected(text)], capture_output=True, text=True, timeout=180)
        assert done.returncode == status, f"{text}\n{done.stderr}\n{done.stdout}"
        self.keep(done.stderr + done.stdout)

    def redirected(self, text):
        # Only ever the page's own server, whatever else listens on Triton's usual ports.
        return re.sub(r"(?:127\.0\.0\.1|localhost):(800[012])", lambda at: self.addresses[f"127.0.0.1:{at[1]}"], text)

    def keep(self, printed):
        for shown, real in {**self.addresses, "/home/me": str(Path.cwd())}.items():
            printed = printed.replace(real, shown)
        self.printed = printed


def no_tensorrt():
    raise NotGpuHostError("TensorRT is not installed.")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page.name not in OWN_TESTS], ids=named)
def test_commands_run_and_print_what_is_shown(page, tmp_path, monkeypatch):
    if "\nhps-migrate samples " not in page.read_text():
        migrate.samples(tmp_path / "sample_models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr("migrate.deploy.engines.find_toolkit", no_tensorrt)
    outdated = []
    with Terminal() as terminal:
        for language, text in blocks(page):
            if language == "python":
                terminal.start([sys.executable, "-c"], text)
            elif language == "sh":
                for line in text.replace("\\\n", "").splitlines():
                    terminal.run(line)
            elif not matches(text, terminal.printed):
                outdated.append(f"The page shows:\n{text}\nThe command printed:\n{terminal.printed}")
    if outdated:
        pytest.fail("\n".join(outdated), pytrace=False)


@pytest.mark.parametrize(
    ("shown", "same"),
    [
        ("Took ... s.\nAUC 0.812, error 2.4e-07, at 127.0.0.1\nDone.", True),
        ("...\nDone.", True),
        ("Took 3 s.\n...\nDone.\n...", True),
        ("Took 3 s.\nDone.", False),
        ("Took 3 s.", False),
        ("Took 4 s.\n...", False),
        ("...\nAUC 0.83, ...\n...", False),
        ("...\nAUC ..., error 2.4e-03, ...\n...", False),
        ("...\n... at 127.0.0.2\n...", False),
        ("...\nDone.\nTook 3 s.\n...", False),
    ],
)
def test_shown_output_may_differ_only_as_described(shown, same):
    assert matches(shown, "Took 3 s.\n\n  AUC  0.8123, error 6.0e-08, at 127.0.0.1\nDone.\n") == same


def leads_somewhere(target, anchor):
    if not anchor or not target.is_file():
        return target.exists() and not anchor
    prose = re.sub(r"^```.*?^```", "", target.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, *sorted(PROJECT.glob("notebooks/*.ipynb"))], ids=named)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text())
    assert [(path, at) for path, at in links if not leads_somewhere(page.parent / path if path else page, at)] == []


def test_pages_that_the_source_names_exist():
    patterns = ["migrate/**/*.py", "plugins/**/*.[ch]*", "benchmarks/*.py", "kubernetes/*", "Makefile", "Dockerfile"]
    assert [
        (named(file), path, anchor)
        for pattern in patterns
        for file in PROJECT.glob(pattern)
        for path, anchor in re.findall(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", file.read_text(errors="replace"))
        if not leads_somewhere(PROJECT / path, anchor)
    ] == []


def test_the_readme_lists_every_page():
    readme = (PROJECT / "README.md").read_text()
    assert [named(page) for page in DOCS if f"({named(page)})" not in readme] == []


def test_no_page_has_the_marks_of_a_merge():
    assert [named(page) for page in PAGES if re.search(r"^(<{7}|>{7}) ", page.read_text(), re.MULTILINE)] == []


def test_generated_parts_are_current():
    regenerated = runpy.run_path(PROJECT / "docs" / "generate.py")["regenerated"]
    for page in PAGES:
        assert regenerated(page.read_text()) == page.read_text(), "run `make docs`"
