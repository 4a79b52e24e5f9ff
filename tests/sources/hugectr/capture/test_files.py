"""A script reads what lies around it, and changes none of it."""

import os

import pytest

from migrate.errors import InputError
from tests.sources.hugectr.capture.scripts import width, write

LARGE = b"7" * 2**21


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def create(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def test_relative_reads_and_sibling_imports(record, folder):
    create(folder / "sizes" / "__init__.py", b"from .inner import A")
    create(folder / "sizes" / "inner.py", b"A = 1")
    create(folder / "migrate.py", b"B = 2")
    create(folder / "data" / "large", LARGE)
    create(folder.parent / "common" / "__init__.py", b"C = 10")
    create(folder.parent.parent / "far" / "number", b"100")
    body = """
        import os, pathlib, sys
        sys.path.append("..")
        import common, migrate, sizes
        assert os.path.getsize("data/large") == 2**21
        large = int((pathlib.Path(__file__).resolve().parent / "data/large").read_bytes()[-1:])
        start(); finish(width=sizes.A + migrate.B + large + common.C + int(open("../../far/number").read()))"""
    write(folder, body)
    before = contents(folder.parent)
    assert width(record(body)) == 120
    assert contents(folder.parent) == before


def test_a_crowded_folder_is_listed_whole(record, folder):
    for index in range(2100):
        (folder / f"part{index}").touch()
    create(folder / "sizes" / "__init__.py", b"A = 1")
    body = "import glob, sizes; start(); finish(width=len(glob.glob('part*')) + sizes.A)"
    assert width(record(body)) == 2101


def test_relative_writes_stay_private(record, folder):
    for name in ("log", "model/key", "graph.json"):
        create(folder / name, b"old")
    for name in ("a.model", "b.model", "c.model"):
        create(folder / name, LARGE)
    body = """
        import os, shutil
        shutil.rmtree("model"); os.makedirs("model/new")
        assert not os.path.exists("model/key")
        open("log", "a").write("more")
        open("../beside", "w").write("new")
        open(os.path.join(os.path.dirname(__file__), "a.model"), "w").write("5")
        os.rename("c.model", "d.model")
        os.system("echo 6 > b.model; echo > log2; rm graph.json")
        start(); finish(width=int(open("a.model").read()) * int(open("b.model").read()) + int(open("d.model").read(1)))
        model.graph_to_json("graph.json")
        model.fit(snapshot=1)"""
    write(folder, body)
    before = contents(folder.parent)
    assert width(record(body)) == 37
    assert contents(folder.parent) == before


def test_a_huge_file_is_read_in_place_and_never_written(record, folder):
    create(folder / "table", b"3")
    os.truncate(folder / "table", 2**29)
    recording = record("start(); finish(width=int(open('table').read(1)))\nopen('table', 'w')")
    assert width(recording) == 3
    assert "PermissionError" in recording.warnings[0]
    assert (folder / "table").stat().st_size == 2**29


@pytest.mark.parametrize("place", ["beside the script", "elsewhere"])
@pytest.mark.parametrize(
    "action", ["shutil.rmtree(d)", "open(d + '/key', 'w')", "os.rename(d, d + '.old')", "os.truncate(d + '/key', 0)"]
)
def test_existing_files_survive_absolute_paths(record, folder, tmp_path, place, action):
    target = (folder if place == "beside the script" else tmp_path) / "model"
    create(target / "key", b"trained")
    with pytest.raises(InputError, match=r"line \d+: PermissionError.*capture"):
        record(f"import os, shutil, sys; d = sys.argv[1]; os.makedirs(d, exist_ok=True); {action}", str(target))
    assert contents(target) == {target / "key": b"trained"}


def test_new_files_are_allowed_outside_read_only_folders(record, folder, tmp_path):
    body = """
        import sys, tempfile
        tempfile.TemporaryFile().close()
        open("/dev/null", "w").close()
        for text in ("first", "second"):
            open(sys.argv[1], "w").write(text)
        start(); finish()"""
    record(body, str(tmp_path / "log"))
    assert (tmp_path / "log").read_text() == "second"
    for path, read_only in ((folder / "new", []), (tmp_path / "new", [tmp_path])):
        with pytest.raises(InputError, match="read-only"):
            record(body, str(path), read_only=read_only)
        assert not path.exists()


def test_arguments_may_name_files_in_the_current_directory(record, folder, tmp_path, monkeypatch):
    create(tmp_path / "here" / "width", b"4")
    monkeypatch.chdir(tmp_path / "here")
    body = """
        import os, sys
        name = sys.argv[1].split("=")[1]
        assert os.path.exists(name)
        start(); finish(width=int(open(name).read()))"""
    assert width(record(body, "--config=width")) == 4
    create(folder / "width", b"5")
    recording = record(body, "--config=width")
    assert width(recording) == 5
    assert "give its absolute path" in recording.warnings[0]
