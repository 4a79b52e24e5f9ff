"""Notebooks, their exports, and the choice among their models."""

import json
import socket

import pytest

import migrate
from migrate.errors import InputError
from migrate.sources.hugectr.capture import record_script
from tests.sources.hugectr.capture.scripts import PRELUDE, SAVE, width
from tests.support.checkpoints import write_checkpoint

TRAIN = f"""{PRELUDE}
import os, sys
start(); embed(); add(L.Reshape, "emb", "flat", leading_dim=12)
add(L.InnerProduct, "flat", "hidden", num_output=int(os.getenv("HIDDEN", 2)))
finish("hidden", width=int(sys.argv[1]) if sys.argv[1:] else 1){SAVE}"""
WRITE = f"%%writefile train.py\n{TRAIN}"


def notebook(folder, *sources, counts=None):
    cells = [{"cell_type": "markdown", "source": ["# A title\n", "!not code"]}]
    for source, count in zip(sources, counts or [None] * len(sources), strict=True):
        cells.append({"cell_type": "code", "source": source.splitlines(keepends=True), "execution_count": count})
    path = folder / "train.ipynb"
    path.write_text(json.dumps({"cells": cells, "nbformat": 4}))
    return path


@pytest.mark.parametrize(
    "cells",
    [
        [WRITE, "!python3 train.py 7"],
        ["n = 7", WRITE, "! mkdir -p out && time python -u ./train.py \\\n  $n > out/log 2>&1  # seven"],
        [WRITE, "n = 6\nif n:\n    !mpirun -np 2 python -m train {n + 1} | tee log"],
        [WRITE, "%%bash\nN=7\npython train.py ${N}"],
        [WRITE, "%%writefile go.sh\npython train.py $1", "!bash go.sh 7"],
        [WRITE, "%env N=7", "import os\nos.system('python train.py $N')"],
        [WRITE, "%run train.py 7"],
        ["%cd /no/such/place", WRITE.replace("train.py", "'sub/t.py'"), "!cd sub; python t.py 7"],
        [WRITE.replace("train.py", "/no/such/place/t.py"), "!python /no/such/place/t.py 7"],
        ["%%writefile a.py\n" + PRELUDE, "%%writefile -a a.py\nstart(); finish(width=7)" + SAVE],
        ["%%writefile parts.py\n" + PRELUDE, "import parts\nparts.start(); parts.finish(width=7)", "parts." + SAVE[1:]],
        ["%matplotlib inline\nls -l\nopen?", PRELUDE, "%%time\nstart()", "%time finish(width=7)", SAVE],
        [
            PRELUDE,
            "text = '''\n!a\n%b\n'''\n!ls\nw = (len(text)\n% 8)\nopen('absent')\nstart(); finish(width=w)" + SAVE,
        ],
    ],
)
def test_each_way_to_train(folder, cells):
    recording = record_script(notebook(folder, *cells))
    assert (width(recording), recording.warnings) == (7, ())
    assert [path.name for path in folder.iterdir()] == ["train.ipynb"]


def test_variables_mean_what_they_do_in_ipython_and_the_shell(folder):
    """Models that differed would have to be chosen from."""
    cells = [
        "import os; n = 2; os.environ['HIDDEN'] = '2'",
        WRITE.replace(
            "int(sys.argv[1]) if sys.argv[1:] else 1", "int(os.getenv('W', 0)) + sum(map(int, sys.argv[1:]))"
        ),
        "def run(n):\n    !python train.py $n\nrun(7)",
        '%%bash\nA=7\nB=$A\nA=2\npython train.py "$B"',
        '%%bash\nBOTH="3 4"\nW=100\npython train.py $BOTH ${NONE:-}',
        "%%bash\nW=3\nexport W\ncd /tmp && cd - && python train.py 4",
        "%%bash -s {n + 5}\npython train.py ${1:-2}",
    ]
    recording = record_script(notebook(folder, *cells))
    assert (width(recording), recording.warnings) == (7, ())


def test_what_only_the_shell_can_decide_is_not_guessed(folder):
    lines = [
        "if [ -d data ]; then N=7; else N=2; fi",
        'N=7; [ -z "$N" ] && N=2',
        "N=2; for N in 7; do :; done",
        "N=2; read N < size",
        "N=2; N+=0",
    ]
    cells = [WRITE, "!python train.py 1", *(f"%%bash\n{line}\npython train.py $N" for line in lines)]
    cells += ["!sed s/12/8/ train.py > other.py", "!python other.py"]
    with pytest.raises(InputError, match="builds 7 models") as raised:
        record_script(notebook(folder, *cells))
    assert str(raised.value).count("can't be captured") == 6


@pytest.mark.parametrize(
    "cells",
    [
        [WRITE, "line = 'python train.py 7'", "!{line}"],
        [PRELUDE, "class Run:\n  def go(self): start(); finish(width=7)", "run = Run()", "run.go()"],
    ],
)
def test_training_that_a_later_cell_starts_under_another_name(folder, cells):
    assert width(record_script(notebook(folder, *cells))) == 7


def test_an_export_and_a_pasted_cell(folder):
    script = folder / "train.py"
    cells = [
        "from IPython import get_ipython",
        f"get_ipython().run_cell_magic('writefile', 'run.py', {TRAIN!r})",
        "get_ipython().system('python run.py 7')",
    ]
    script.write_text("".join(f"# In[{number}]:\n\n\n{cell}\n\n\n" for number, cell in enumerate(cells)))
    assert width(record_script(script)) == 7
    script.write_text(WRITE)
    assert width(record_script(script, ["5"])) == 5
    script.write_text("%%writefile train.py\n1 / 0\n" + TRAIN)
    with pytest.raises(InputError, match=r"train\.py, line 2: ZeroDivisionError"):
        record_script(script)


def test_nothing_reaches_outside(folder, tmp_path):
    touch, kept = f"touch {tmp_path}/ran", tmp_path / "kept"
    kept.write_text("trained")
    with socket.create_server(("127.0.0.1", 0)) as server:
        cells = [
            f"!{touch}\nx = !{touch}\n%sx {touch}\n%system {touch}\nget_ipython().system('{touch}')",
            f"%%bash\n{touch}",
            f"%%script sh\n{touch}",
            f"%%capture\n!{touch}",
            f"import os, subprocess\nos.system('{touch}')\nsubprocess.run('{touch}', shell=True)",
            f"%%writefile {kept}\n7",
            f"os.makedirs('{tmp_path}/new/deep')\nopen('{tmp_path}/log', 'w').close()\nos.remove('{kept}')",
            f"import socket\nsocket.create_connection({server.getsockname()})",
            PRELUDE + f"start(); finish(width=int(open('{kept}').read()))" + SAVE,
            "while True: pass",
        ]
        recording = record_script(notebook(folder, *cells), timeout=30)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert (width(recording), recording.warnings) == (7, ())
    assert {path.name for path in tmp_path.iterdir()} == {"kept", folder.parent.name}
    assert kept.read_text() == "trained"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["print(1)"], "no cell creates a hugectr.Model"),
        ([PRELUDE, "w = 1\nw = int(open('absent').read())", "start(); finish(width=w)"], "cell 3, line 2: FileNotF"),
        ([PRELUDE, "lines = !cat sizes", "start(); finish(width=len(lines))"], "the shell line at .*cell 3"),
        ([PRELUDE, "start()", "add(L.ReLU, 'absent', 'x')", "finish()"], "cell 2, line .* no earlier layer makes"),
        ([WRITE, "import absent\nn = absent.size()", "!python train.py $n"], "(?s)from absent, which.*-- ARGS"),
        ([WRITE, "import absent\nn = absent.size()", "!HIDDEN=$n python train.py"], "from absent, which"),
        ([WRITE, "import absent\nif absent.big:\n    !python train.py 8"], "from absent, which"),
        ([WRITE, "!python train.py $(cat size)"], "from the shell"),
        ([WRITE, "!docker run image python train.py 8"], "(?s)can't follow this shell line.*-- ARGS"),
        ([WRITE, "import subprocess\nsubprocess.run(['python', 'train.py', '8'])"], "(?s)start a program.*-- ARGS"),
        ([WRITE, "!sed -i s/12/8/ train.py", "!python train.py"], "which the shell line at .*cell 3, line 1 changes"),
        (
            [PRELUDE, "open('w', 'w').write('2')\n!echo 7 > w", "start(); finish(width=int(open('w').read()))"],
            "changes",
        ),
    ],
)
def test_no_graph(folder, cells, message):
    with pytest.raises(InputError, match=message) as raised:
        record_script(notebook(folder, *cells))
    assert "hps-migrate-capture" not in str(raised.value)


def test_given_arguments_replace_those_of_the_line(folder):
    for line in "!python train.py $(cat size)", "!docker run image python train.py 8":
        assert width(record_script(notebook(folder, WRITE, line), ["3"])) == 3
    assert "ran without arguments" in record_script(notebook(folder, WRITE)).warnings[0]


def test_cells_that_ran_in_another_order(folder):
    (folder / "train.py").write_text(TRAIN)
    cells = "n = 7", "n = 2", "print(n)", "!sed -i s/a/b/ train.py", "!python train.py $n"
    edited, order, passed_over = record_script(notebook(folder, *cells, counts=[9, None, None, 1, 2])).warnings
    assert "train.py has its change" in edited
    assert "another order" in order
    assert "ran them too: 3." in passed_over


@pytest.mark.parametrize("text", ["", "[]", '{"cells": [1]}', '{"cells": [{"cell_type": "code", "source": [1]}]}'])
def test_a_damaged_notebook(folder, text):
    (folder / "a.ipynb").write_text(text)
    with pytest.raises(InputError, match="is not a notebook"):
        record_script(folder / "a.ipynb")


def test_several_models_are_listed(folder):
    path = notebook(folder, WRITE, "!python train.py 2", "!python train.py 3", "!python train.py x")
    listed = r"(?s)1\. train.py 2 \(cell 3, line 1\): 6 layers.*3\. train.py x .*can't be captured.*--model NUMBER"
    with pytest.raises(InputError, match=listed):
        record_script(path)
    assert width(record_script(path, model=1)) == 2
    assert width(record_script(path, model="train.py 3")) == 3
    for choice, message in (3, "ValueError"), (4, "has no model called '4'"), ("train.py", "has several models"):
        with pytest.raises(InputError, match=message):
            record_script(path, model=choice)


def test_the_choice_holds_for_updates(folder, tmp_path):
    def train(name, *lines):
        path = notebook(folder, WRITE, WRITE.replace("train.py", "other.py"), *lines)
        graph = record_script(path, model=name).graph
        checkpoint = write_checkpoint(tmp_path / f"trained{len(list(tmp_path.iterdir()))}", graph)
        for saved in checkpoint.glob("*.json"):
            saved.unlink()
        return path, checkpoint

    def hidden(version):
        layers = json.loads((repository / "m" / str(version) / "graph.json").read_text())["layers"]
        return next(layer["fc_param"]["num_output"] for layer in layers if layer.get("top") == "hidden")

    repository = tmp_path / "repository"
    path, checkpoint = train("train.py", "!python other.py", "!HIDDEN=3 python train.py")
    with pytest.raises(InputError, match="--train-model NUMBER"):
        migrate.inspect(checkpoint, train_script=path)
    with pytest.raises(InputError, match="Pass that too"):
        migrate.inspect(checkpoint, train_model=2)
    migrate.convert(checkpoint, repository, name="m", train_script=path, train_model=2, backend="cpu")

    # The models change places, the chosen one grows, and the other becomes what it was.
    path, checkpoint = train("train.py", "!HIDDEN=5 python train.py", "!HIDDEN=3 python other.py")
    migrate.update(repository, checkpoint, train_script=path)
    assert [hidden(1), hidden(2)] == [3, 5]

    path, checkpoint = train("other.py 1", "!HIDDEN=6 python other.py 1", "!HIDDEN=7 python train.py 1")
    with pytest.raises(InputError, match="which model the last version came from"):
        migrate.update(repository, checkpoint, train_script=path)
    migrate.update(repository, checkpoint, train_script=path, train_model=1)
    assert hidden(3) == 6
