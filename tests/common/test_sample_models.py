import errno
import shutil

import pytest

import migrate
from tests.support.cases import cli


def test_an_existing_folder_is_left_alone(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    result = cli("samples", "-o", tmp_path)
    assert (result.exit_code, [path.name for path in tmp_path.iterdir()]) == (2, ["mine.txt"])
    assert "already exists" in result.stderr


def test_a_full_disk_leaves_nothing(tmp_path, monkeypatch):
    def full(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", full)
    with pytest.raises(migrate.MachineError, match="No space left"):
        migrate.samples(tmp_path / "samples")
    assert list(tmp_path.iterdir()) == []
