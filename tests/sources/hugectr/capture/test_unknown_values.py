"""A missing package stops nothing that the graph doesn't depend on, and decides nothing that it does."""

import pytest

from migrate.errors import InputError
from tests.sources.hugectr.capture.scripts import SAVE, width

START = "import os, json, absent_frames as frames\nfrom absent_tables.ops import sizes\nw = 4\n"


def test_preprocessing_with_missing_packages_is_passed_over(record):
    body = """
columns = ["a", "b", "c"]
data = frames.read("day_0", names=columns)
for column in columns:
    print(int(data[column].max()))
if frames.gpus() > 1:
    os.environ["DEVICES"] = "0,1"
def main():
    rows = len(columns >> sizes())
    assert rows > 0
    print(f"{rows} rows")
    with frames.Cluster():
        start({"lr": 1 / rows}); finish(width=len(columns))
if __name__ == "__main__":
    main()"""
    recording = record(START + body + SAVE)
    assert width(recording) == 3
    assert len(recording.warnings) == 1
    assert "absent_frames, absent_tables" in recording.warnings[0]


@pytest.mark.parametrize(
    "code",
    [
        "w = sizes()[0] + 1",
        "w = len(f'{sizes()}')",
        "w = 8 if frames.big else 4",
        "if sizes() is None: w = 8",
        "if hasattr(frames, 'big'): w = 8",
        "if isinstance(sizes(), (int, str)): w = 8",
        "match sizes():\n  case None: w = 8",
        "for _ in sizes(): w += 1",
        "while w < sizes(): w *= 2",
        "try: w = [1, 2][sizes()]\nexcept: pass",
        "import numpy; w = numpy.array(sizes()).size",
        "found = []; held = {'x': found}\nfor s in sizes(): found.append(s)\nw += len(held['x'])",
        "a = [1]; both = [a]\nif frames.big:\n  for one in both: one.append(1)\nw = len(a)",
        "def widen():\n  global w\n  w = 8\nif frames.big: widen()",
        "class Settings: w = 4\nif frames.big: Settings.w = 8\nw = Settings.w",
        "import settings\nif frames.big: settings.W = 8\nw = settings.W",
        "import settings; w = settings.chosen(sizes())",
        "os.environ['W'] = str(sizes())\nw = int(os.getenv('W', 4))",
        "with open('w', 'w') as f:\n  for s in sizes(): f.write('x')\nw += len(open('w').read())",
    ],
)
def test_it_never_decides_a_value(record, folder, code):
    (folder / "settings.py").write_text("W = 4\ndef chosen(size): return 4 if size is None else 8")
    with pytest.raises(InputError, match=r"line \d+: this needs a value from absent_\w+, which isn't installed"):
        record(f"{START}{code}\nstart(); finish(width=w)")


@pytest.mark.parametrize(
    "code",
    [
        "start()\nfor _ in sizes(): add(L.ReLU, 'dense', 'more')\nfinish()",
        "start()\nframes.add_layers(model)\nfinish()",
        "start(reader={'slot_size_array': sizes()}); finish()",
        "start({'i64_input_key': frames.wide}); finish()",
        "def main():\n  start()\n  try:\n    if frames.big: embed()\n  except: pass\n  finish()\nmain()",
    ],
)
def test_it_never_shapes_a_model(record, code):
    with pytest.raises(InputError, match="needs a value from absent_"):
        record(START + code)


def test_a_model_that_it_hides_is_still_listed(record):
    with pytest.raises(InputError, match=r"(?s)builds 2 models.*2\. .*can't be captured.*absent_frames"):
        record(START + "start(); finish()" + SAVE + "if frames.big: start(); finish(width=2)")


@pytest.mark.parametrize(
    ("code", "note"),
    [
        ("try: import absent_gpu; w = 8\nexcept ImportError: pass", "took its path for that case"),
        ("import importlib.util\nif importlib.util.find_spec('absent_gpu'): w = 8", "took its path for that case"),
        ("import mlperf_common\nif mlperf_common.mode() == 'big': w = 8", "was taken to be False"),
        ("from absent_settings import *", "replaces no variable"),
        ("config = {'w': 4}\nframes.override(config)\nw = config['w']", "leaves `config` as it is"),
        ("if frames.big: os.environ.update(W='8')", "changes no environment variable"),
    ],
)
def test_what_is_assumed_is_said(record, code, note):
    recording = record(f"{START}{code}\nstart(); finish(width=w)")
    assert width(recording) == 4
    assert note in recording.warnings[0]


def test_absent_files_and_uncalled_functions_are_mentioned(record):
    body = """
import glob, pathlib
found = [len(frames.read(name)) for name in glob.glob("categories/*")]
found += list(pathlib.Path().glob("*.parquet"))
if os.path.exists("width"): w = 8
try: w = int(open("width").read())
except OSError: pass
frames.each(lambda column: found.append(column))
@frames.timed
def widen():
    global w
    w = 8
if not os.path.exists("out"): os.mkdir("out")
frames.each(lambda column: column + w)
start(); finish(width=w + len(found) + len(list(pathlib.Path().glob("*.py"))))"""
    recording = record(START + body + SAVE)
    expected = "categories/*", "*.parquet", "exists('width')", "width isn't here", "`<lambda>`", "`widen`", "installed"
    assert width(recording) == 5
    assert all(words in note for words, note in zip(expected, recording.warnings, strict=True))
