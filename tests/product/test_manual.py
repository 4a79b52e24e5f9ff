"""The manual is true: its commands run, its links lead somewhere, and its generated parts are current.

Blocks fenced as `sh` or `python` are run, a page at a time and in order. Indented ones are not: they need a GPU,
an installation or the reader's own files.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.environment import PROJECT
from tests.support.triton import serving

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md")), *sorted(PROJECT.glob("sample_models/*/README.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def named(page):
    return str(page.relative_to(PROJECT))


# That page's server runs until it is stopped, so it has a test of its own.
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page.name != "pytriton.md"], ids=named)
def test_commands_run(page, tmp_path):
    shutil.copytree(PROJECT / "sample_models", tmp_path / "sample_models")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    addresses = {}

    def run(program, text):
        # Only ever the page's own server, whatever else listens on Triton's usual ports.
        text = re.sub(r"127\.0\.0\.1:800[01]", lambda found: addresses[found[0]], text)
        done = subprocess.run(
            [*program, text], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=180
        )
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"

    with ExitStack() as servers:
        for language, text in blocks(page):
            if language == "python":
                run([sys.executable, "-c"], text)
                continue
            for line in text.replace("\\\n", "").splitlines():
                if started := re.fullmatch(r"hps-migrate serve (\S+) &", line):
                    server = servers.enter_context(serving(tmp_path / started[1]))
                    addresses["127.0.0.1:8000"] = server.http_url.split("//")[1]
                    addresses["127.0.0.1:8001"] = server.grpc_url.split("//")[1]
                else:
                    run(["bash", "-c"], line)


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = (PROJECT / "README.md").read_text()
    assert [page.name for page in PROJECT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_generated_parts_are_current():
    regenerated = runpy.run_path(PROJECT / "docs" / "generate.py")["regenerated"]
    for page in PAGES:
        assert regenerated(page.read_text()) == page.read_text(), "run `make docs`"
