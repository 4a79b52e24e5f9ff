"""`tables push`, and what it leaves in a real cluster."""

import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time

import numpy as np
import pytest

import migrate
from migrate.repository import volatile_db
from migrate.repository.ps_config import read_ps
from migrate.repository.versions import open_version
from migrate.tables.redis import push as pushing
from migrate.tables.redis.cluster import Cluster, SlotCommands
from migrate.tables.redis.layout import mix
from migrate.tables.redis.removal import remove_tables
from migrate.tables.redis.settings import redis_tables
from migrate.tables.store import open_store
from tests.support.cases import Case, assert_same, cli
from tests.support.checkpoints import write_table
from tests.support.converting import TABLE, answers, convert, refusal, requests
from tests.support.editing import edit_ps
from tests.tables.redis.clusters import configure, hash_key

pytestmark = pytest.mark.xdist_group("redis")

# Printed by HugeCTR 24.06's own rrxmrrxmsx_0 (database_backend_detail.hpp), compiled apart from this project.
HASHES = {
    0: 0,
    1: 0x0DADBFEEB7D64133,
    2: 0x90AEEA2043435D3E,
    29: 0x3CD63CA6A117F7A6,
    260000: 0xB2100C2F491B8C9C,
    -2: 0x9B33F887512AD406,
    2**40: 0x393D2EE71967D4A1,
    -(2**63): 0x71D61E1A39CF46DB,
    2**63 - 1: 0x2122D66FBAFE88AE,
}

KILLED_PUSH = """
import os, signal, sys, migrate
from migrate.tables.redis import push as pushing
pushing.BLOCK_BYTES, whole = 400, pushing._blocks
def two_blocks(*arguments):
    blocks = whole(*arguments)
    yield from (next(blocks), next(blocks))
    os.kill(os.getpid(), signal.SIGKILL)
pushing._blocks = two_blocks
migrate.push_tables(sys.argv[1])
"""


def with_table(checkpoint, keys):
    """The vector of the key in row r is four times r + 1."""
    write_table(checkpoint / TABLE, keys, np.repeat(np.arange(1, len(keys) + 1), 4))
    return checkpoint


def hashes(cluster, suffix):
    pairs = {key: cluster("HGETALL", key) for key in cluster.keys(f"*}}{suffix}")}
    return {key: dict(zip(flat[::2], flat[1::2], strict=True)) for key, flat in pairs.items()}


def sent(repository):
    return sum(table.sent_rows for table in migrate.push_tables(repository).tables)


def assert_serves(repository, checkpoint):
    assert_same(migrate.predict(repository, requests(40)).outputs, answers(checkpoint, requests(40)), tolerance=0)


def test_the_partition_hash_is_hugectrs():
    assert mix(np.array(list(HASHES), np.int64).astype("<u8")).tolist() == list(HASHES.values())
    assert mix(np.array([-2], np.int64).astype("<u4")).tolist() == [0x00CA010BA4937AF1]


@pytest.mark.parametrize(("plugin", "key_format", "partitions"), [("bundled", "<q", 16), ("merlin", "<I", 7)])
def test_the_layout_is_hps_own(cluster, checkpoint, repo, plugin, key_format, partitions):
    keys = [key for key in HASHES if plugin == "bundled" or 0 <= key < 2**31]
    convert(with_table(checkpoint, keys), repo, redis=cluster.addresses, plugin=plugin)
    configure(repo, num_partitions=partitions)
    migrate.push_tables(repo)
    expected = {}
    for row, key in enumerate(keys, 1):
        fields = expected.setdefault(hash_key(repo, HASHES[key] % partitions), {})
        fields[struct.pack(key_format, key)] = struct.pack("<4f", *[row] * 4)
    assert hashes(cluster, "v") == expected
    assert hashes(cluster, "t") == {}
    assert migrate.verify(repo).passed


@pytest.mark.parametrize("policy", ["evict_oldest", "evict_least_used"])
def test_an_eviction_policy_gets_its_companion_hashes(cluster, checkpoint, repo, policy):
    convert(checkpoint, repo, redis=cluster.addresses)
    configure(repo, overflow_policy=policy)
    started = int(time.time())
    migrate.push_tables(repo)
    usage = hashes(cluster, "t")
    assert {key[:-1]: set(row) for key, row in usage.items()} == {
        k[:-1]: set(r) for k, r in hashes(cluster, "v").items()
    }
    values = {value for fields in usage.values() for value in fields.values()}
    times = {struct.pack("<q", second) for second in range(started, int(time.time()) + 1)}
    assert values <= (times if policy == "evict_oldest" else {b"1"})


@pytest.mark.parametrize("name", ["wdl", "embedding-collection", "dlrm-multihot-mean"])
def test_a_case_answers_from_redis_alone(cluster, repo, name):
    Case(name).convert(repo, "--redis", cluster.addresses)
    assert "tables push" in refusal("verify", repo, status=1)
    result = cli("tables", "push", repo, "--name", "m", "--json")
    assert all(table["rows"] == table["sent_rows"] for table in json.loads(result.stdout)["tables"])
    shutil.rmtree(repo / "m/1/tables")
    Case(name).check(migrate.predict(repo, Case(name).inputs).outputs)
    assert migrate.verify(repo).passed
    assert sent(repo) == 0
    cluster.everywhere("FLUSHALL")
    assert "Push from a machine that has the tables" in refusal("tables", "push", repo)


@pytest.mark.parametrize("evicted", [False, True])
def test_a_killed_push_is_not_served_and_resumes(cluster, checkpoint, repo, evicted):
    convert(checkpoint, repo, redis=cluster.addresses)
    configure(repo, num_partitions=2)
    assert subprocess.run([sys.executable, "-c", KILLED_PUSH, repo]).returncode == -signal.SIGKILL
    assert sum(map(len, hashes(cluster, "v").values())) == 20
    with pytest.raises(migrate.CheckError, match="has not been pushed in full"):
        migrate.predict(repo, requests())
    if evicted:
        cluster("HDEL", hash_key(repo, 0), cluster("HKEYS", hash_key(repo, 0))[0])
    assert sent(repo) == 10 + evicted * cluster("HLEN", hash_key(repo, 0))
    assert cluster.keys("*cursor") == []
    assert_serves(repo, checkpoint)


def test_a_push_mends_only_what_is_damaged(cluster, checkpoint, repo):
    convert(checkpoint, repo, redis=cluster.addresses)
    configure(repo, num_partitions=3)
    migrate.push_tables(repo)
    whole = hashes(cluster, "v")
    cluster("DEL", hash_key(repo, 0))
    assert sent(repo) == len(whole[hash_key(repo, 0)])
    cluster("HSET", hash_key(repo, 1), "a stray", "row")
    migrate.push_tables(repo)
    assert hashes(cluster, "v") == whole


def test_fewer_partitions_leave_nothing_behind(cluster, checkpoint, repo):
    convert(checkpoint, repo, redis=cluster.addresses)
    migrate.push_tables(repo)
    configure(repo, num_partitions=1)
    assert sent(repo) == 30
    assert cluster.keys() == [hash_key(repo, 0, "seal"), hash_key(repo, 0)]


def test_doctor_says_how_to_make_large_hashes_movable(cluster, checkpoint, repo, monkeypatch):
    convert(checkpoint, repo, redis=cluster.addresses, backend="cpu")
    migrate.push_tables(repo)
    monkeypatch.setattr(volatile_db, "MOVABLE_BYTES", 50)
    (finding,) = migrate.doctor(repo).findings
    assert (finding.rule, finding.severity) == ("redis-hash-size", "warning")
    assert "set num_partitions to 64" in finding.fix
    assert_serves(repo, checkpoint)
    configure(repo, num_partitions=64)
    migrate.push_tables(repo)
    assert not migrate.doctor(repo).findings
    assert_serves(repo, checkpoint)


def test_repeated_keys_count_once(cluster, checkpoint, repo, monkeypatch):
    keys = np.arange(100) % 30
    write_table(checkpoint / TABLE, keys, np.repeat(keys / 100, 4))
    monkeypatch.setattr(pushing, "COUNTED_KEYS", 16)
    convert(checkpoint, repo, redis=cluster.addresses)
    assert sent(repo) == 100
    assert_serves(repo, checkpoint)


def test_two_checkpoints_of_one_name_share_a_cluster(cluster, checkpoint, retrained, repo, tmp_path):
    for source, target in (checkpoint, repo), (retrained, other := tmp_path / "other"):
        convert(source, target, redis=cluster.addresses)
        migrate.push_tables(target)
    assert_serves(other, retrained)
    edit_ps(other, embedding_table_names=read_ps(repo)["models"][0]["embedding_table_names"])
    assert "another checkpoint's table" in refusal("tables", "push", other)
    assert_serves(repo, checkpoint)


@pytest.mark.parametrize("mode", ["copy", "reference"])
def test_changed_files_are_not_pushed(cluster, checkpoint, repo, mode):
    convert(checkpoint, repo, redis=cluster.addresses, tables=mode)
    path = (repo / "m/1/tables/0" if mode == "copy" else checkpoint / TABLE) / "emb_vector"
    original, stat = path.read_bytes(), path.stat()
    path.write_bytes(bytes(4) + original[4:])
    assert "has changed since" in refusal("tables", "push", repo, status=1)
    assert cluster.keys() == []
    path.write_bytes(original)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    migrate.push_tables(repo)
    assert_serves(repo, checkpoint)


def test_a_push_and_a_removal_go_on_while_a_slot_moves(cluster, checkpoint, repo):
    convert(checkpoint, repo, redis=cluster.addresses)
    configure(repo, num_partitions=1, overflow_policy="evict_oldest")
    migrate.push_tables(repo)
    cluster("HDEL", hash_key(repo, 0), bytes(8))
    with cluster.moving(hash_key(repo, 0)) as move:
        move(hash_key(repo, 0))
        assert sent(repo) == 30
        assert_serves(repo, checkpoint)
        remove_tables(redis_tables(open_version(repo)))
        assert cluster.keys() == []


def test_other_partitions_stay_until_the_files_are_known_to_replace_them(cluster, checkpoint, repo):
    convert(checkpoint, repo, redis=cluster.addresses)
    migrate.push_tables(repo)
    shutil.rmtree(repo / "m/1/tables")
    configure(repo, num_partitions=8)
    assert "Push from a machine that has the tables" in refusal("tables", "push", repo)
    configure(repo, num_partitions=16)
    assert_serves(repo, checkpoint)


@pytest.mark.parametrize("lost_before", [True, False])
def test_rows_are_counted_on_both_sides_of_a_read(cluster, checkpoint, repo, monkeypatch, lost_before):
    """The row is away only for the read and one of the counts, as when a push refills a hash or a flush empties it."""
    convert(checkpoint, repo, redis=cluster.addresses)
    configure(repo, num_partitions=1)
    migrate.push_tables(repo)
    table, key = open_store(open_version(repo)).open(0), hash_key(repo, 0)
    row = cluster("HGET", key, bytes(8))

    def interrupted(self, batches):
        replies = []
        for at, packed in enumerate(batches[0].commands):
            if at == (0 if lost_before else 2):
                cluster("HDEL", key, bytes(8))
            if at == 3 and lost_before:
                cluster("HSET", key, bytes(8), row)
            replies += run(self, [SlotCommands(key, [packed])])[0]
        return [replies]

    run = Cluster.run
    monkeypatch.setattr(Cluster, "run", interrupted)
    with pytest.raises(migrate.CheckError, match="now has 29"):
        table.lookup(np.array([0]))


@pytest.mark.parametrize("ending", ["refused", "interrupted"])
def test_rows_that_change_during_a_push_are_never_served(cluster, checkpoint, repo, monkeypatch, ending):
    convert(checkpoint, repo, redis=cluster.addresses)
    configure(repo, num_partitions=1)
    if ending == "refused":
        # The seal outlives the rows, and would vouch for any that make up their number.
        migrate.push_tables(repo)
        cluster("DEL", hash_key(repo, 0))
    path, whole = repo / "m/1/tables/0/emb_vector", pushing._blocks
    original = path.read_bytes()

    def overwritten(*arguments):
        blocks = whole(*arguments)
        yield next(blocks)
        path.write_bytes(bytes(len(original)))
        yield from blocks
        if ending == "interrupted":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(pushing, "BLOCK_BYTES", 400)
        patch.setattr(pushing, "_blocks", overwritten)
        with pytest.raises((migrate.CheckError, KeyboardInterrupt)):
            migrate.push_tables(repo)
    path.write_bytes(original)
    migrate.push_tables(repo)
    assert_serves(repo, checkpoint)
