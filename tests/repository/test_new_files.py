"""What a command adds to a repository is owned and readable like the rest, wherever its parts lie."""

import json
import os
import shutil
import struct
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import migrate
from migrate.common.files import replace_text, replacing, restored_on_error
from tests.sources.old_repository.old import add_old_model
from tests.support import graphs
from tests.support.checkpoints import snapshot, write_checkpoint
from tests.support.converting import convert

USER, GROUP, COLLEAGUE = 4101, 4102, 4103
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="giving files away needs root")


@pytest.fixture
def retrained(tmp_path):
    return write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=2)


@pytest.fixture
def private_umask():
    before = os.umask(0o077)
    yield
    os.umask(before)


@pytest.fixture
def volume(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        if Path(folder).stat().st_dev == tmp_path.stat().st_dev:
            pytest.skip("/dev/shm is not another volume")
        yield Path(folder)


@contextmanager
def acting_as(user, groups):
    before = os.getgroups()
    os.setgroups(groups)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setgroups(before)


def set_access(repo, owner, group, folders, files):
    for path in [repo, *repo.rglob("*")]:
        os.chown(path, owner, group)
        path.chmod(folders if path.is_dir() else files)


def access(*paths):
    return {(status.st_uid, status.st_gid, status.st_mode & 0o7777) for status in map(os.stat, paths)}


@pytest.mark.parametrize("lookup", ["hps", "embedded"])
@pytest.mark.parametrize(
    ("owner", "group", "folders", "files"),
    [(os.geteuid(), os.getegid(), 0o755, 0o644), pytest.param(USER, GROUP, 0o2770, 0o660, marks=as_root)],
)
def test_every_command_follows_the_repository(
    owner, group, folders, files, lookup, checkpoint, retrained, repo, private_umask
):
    convert(checkpoint, repo, lookup=lookup, backend="cpu")
    set_access(repo, owner, group, folders, files)
    migrate.update(repo, retrained)
    migrate.rollback(repo)
    migrate.build(repo, runtime="rtx")
    convert(checkpoint, repo, name="other")
    assert access(*repo.rglob("*")) == {(owner, group, folders), (owner, group, files)}


@as_root
def test_so_do_the_versions_of_a_migrated_model(retrained, repo, tmp_path, private_umask):
    migrate.convert(add_old_model(tmp_path / "old", "m"), repo, backend="cpu")
    set_access(repo, USER, GROUP, 0o750, 0o640)
    migrate.update(repo, retrained, keep=1)
    assert access(*repo.rglob("*")) == {(USER, GROUP, 0o750), (USER, GROUP, 0o640)}


@pytest.mark.parametrize(("given", "folders", "files"), [(0o755, 0o755, 0o644), (0o1777, 0o775, 0o664)])
def test_an_empty_folder_is_followed_too(given, folders, files, checkpoint, repo, private_umask):
    (repo / "lost+found").mkdir(parents=True)
    repo.chmod(given)
    convert(checkpoint, repo)
    assert {mode for _, _, mode in access(repo / "ps.json", repo / "m", *repo.glob("m/**/*"))} == {folders, files}


@as_root
def test_a_setgid_folder_hands_down_its_group(checkpoint, repo):
    convert(checkpoint, repo)
    os.chown(repo, -1, GROUP)
    repo.chmod(0o2775)
    convert(checkpoint, repo, name="other")
    assert {group for _, group, _ in access(*repo.glob("other/**/*"))} == {GROUP}


def test_links_stay_links_and_a_private_file_stays_private(checkpoint, retrained, repo, volume):
    convert(checkpoint, repo, backend="cpu")
    links = [repo / "ps.json", repo / "m/config.pbtxt"]
    for link in links:
        link.symlink_to(shutil.move(link, volume))
    links[0].chmod(0o600)
    migrate.update(repo, retrained, keep=1)
    assert all(link.is_symlink() for link in links)
    assert links[0].stat().st_mode & 0o777 == 0o600
    assert [entry["model"] for entry in json.loads(links[0].read_text())["models"]] == ["m-v2"]
    assert sorted(path.name for path in volume.iterdir()) == ["config.pbtxt", "ps.json"]
    assert migrate.verify(repo).version == 2


@pytest.mark.parametrize("lookup", ["hps", "embedded"])
def test_a_model_folder_on_another_volume(lookup, checkpoint, retrained, repo, volume):
    convert(checkpoint, repo, backend="cpu", lookup=lookup)
    (repo / "m").symlink_to(shutil.move(repo / "m", volume))
    assert migrate.update(repo, retrained).served_version == 2
    migrate.build(repo, runtime="rtx")
    assert migrate.rollback(repo).served_version == 1
    third = write_checkpoint(repo.parent / "third", graphs.dlrm(), seed=3)
    assert migrate.update(repo, third, keep=1).removed_versions == (1, 2)
    assert sorted(path.name for path in (volume / "m").iterdir()) == ["3", "config.pbtxt"]
    assert migrate.verify(repo).passed


def test_a_private_file_is_never_readable_on_the_way(tmp_path):
    (path := tmp_path / "ps.json").touch(0o600)
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), restored_on_error(path), replacing(path):
        modes = [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()]
        path.write_text("new")
        raise KeyboardInterrupt
    assert modes == [0o600] * 3
    assert snapshot(tmp_path) == {"ps.json": b"old"}


def test_an_access_control_list_stays(tmp_path):
    entries = [(1, 6, -1), (2, 4, USER), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # u::rw, u:USER:r, g::, m::r, o::
    acl = struct.pack("<i", 2) + b"".join(struct.pack("<hhi", *entry) for entry in entries)
    (path := tmp_path / "ps.json").touch()
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("the file system has no ACLs")
    replace_text(path, "new")
    assert os.getxattr(path, "system.posix_acl_access") == acl


@as_root
def test_a_colleague_keeps_the_group_and_never_shuts_the_owner_out(volume):
    (path := volume / "ps.json").write_text("old")
    set_access(volume, USER, GROUP, 0o777, 0o660)
    with acting_as(COLLEAGUE, []), pytest.raises(PermissionError, match=f"has to belong to user {USER}"):
        replace_text(path, "new")
    assert snapshot(volume) == {"ps.json": b"old"}
    with acting_as(COLLEAGUE, [GROUP]):
        replace_text(path, "new")
    assert access(path) == {(COLLEAGUE, GROUP, 0o660)}
