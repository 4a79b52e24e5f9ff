import errno
import subprocess
import sys

import pytest

import migrate
from migrate.errors import os_errors_as
from migrate.graph.onnx_errors import onnx_errors
from migrate.repository.versions import open_version
from tests.support import graphs as g
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert, requests

# Leaves room to read the file, but not to parse it too.
CRAMPED = """
import resource, sys
from pathlib import Path
import migrate, migrate.api.load

used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
room = Path(sys.argv[1], "m/1/model.onnx").stat().st_size * 3 // 2
resource.setrlimit(resource.RLIMIT_AS, (used + room, used + room))
try:
    migrate.load(sys.argv[1])
except migrate.MachineError as error:
    print(error)
"""


def test_a_model_that_does_not_fit_is_not_called_damaged(repo, tmp_path):
    layers = [*g.dlrm()["layers"][:4], g.fc("interaction", "a", 2000), g.fc("a", "b", 2000), g.fc("b", "logit", 1)]
    convert(write_checkpoint(tmp_path / "wide", g.graph(*layers, g.loss("logit"))), repo)
    done = subprocess.run([sys.executable, "-c", CRAMPED, repo], capture_output=True, text=True)
    assert done.stdout.startswith("Out of memory"), done.stderr


@pytest.mark.parametrize("words", ["Exception during initialization: std::bad_alloc", "Failed to allocate memory for"])
def test_onnx_runtimes_words_for_it(words, checkpoint, repo):
    convert(checkpoint, repo)
    with pytest.raises(migrate.MachineError, match="Out of memory"), onnx_errors(open_version(repo)):
        raise RuntimeError(words)


def test_a_damaged_model_is_not_called_too_large(checkpoint, repo):
    convert(checkpoint, repo)
    (repo / "m/1/model.onnx").write_bytes((repo / "m/1/model.onnx").read_bytes()[:-50])
    with pytest.raises(migrate.MigrateError, match=r"model\.onnx") as raised:
        migrate.predict(repo, requests())
    assert not isinstance(raised.value, migrate.MachineError)


def test_a_table_that_cannot_be_mapped_is_not_bad_input():
    with pytest.raises(migrate.MachineError), os_errors_as(migrate.InputError, "read the table"):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")
