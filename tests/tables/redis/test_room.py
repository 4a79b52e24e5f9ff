"""A cluster that is too small for a push, and what a push that fails leaves in it."""

import numpy as np
import pytest

import migrate
from migrate.repository.versions import open_version
from migrate.repository.volatile_db import moved_bytes
from migrate.tables.redis import push as pushing
from migrate.tables.redis.cluster import OutageError
from migrate.tables.redis.protocol import command
from migrate.tables.redis.room import hash_bytes
from migrate.tables.store import open_store
from tests.support import graphs as g
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert, refusal
from tests.tables.redis.clusters import configure, hash_key
from tests.tables.redis.test_pushing import assert_serves, hashes, sent, with_table

pytestmark = pytest.mark.xdist_group("redis")

ROWS = 100_000
BLIND = ["+@all", "-info"]
TWO_TABLES = g.graph(
    g.data(first=[1], second=[1]),
    *(g.embedding(name, f"{name}_rows") for name in ("first", "second")),
    *(g.layer("Reshape", f"{name}_rows", f"{name}_flat", leading_dim=4) for name in ("first", "second")),
    g.layer("Concat", ["first_flat", "second_flat", "dense"], "joined"),
    g.fc("joined", "score", 1),
    g.loss("score"),
)


@pytest.fixture
def large(retrained, monkeypatch):
    monkeypatch.setattr(pushing, "BLOCK_BYTES", 100_000)
    return with_table(retrained, np.arange(ROWS))


@pytest.fixture
def after_a_block(monkeypatch):
    """Makes the next push do something once it has sent the first block of a table."""

    def arrange(action, table=0):
        whole, seen = pushing._blocks, []

        def blocks(*arguments):
            yield next(remaining := whole(*arguments))
            seen.append(arguments)
            if len(seen) == table + 1:
                action()
            yield from remaining

        monkeypatch.setattr(pushing, "_blocks", blocks)

    return arrange


def fail():
    raise OSError("the disk failed")


@pytest.mark.parametrize(("rows", "width"), [(5000, 1), (20_000, 4), (9000, 16), (3000, 100), (3000, 128)])
def test_the_estimates_are_close_to_what_redis_takes(cluster, rows, width):
    node = cluster.owner("key")
    node("CONFIG", "SET", "rdbcompression", "no")
    vectors = np.random.default_rng(0).random((rows, width), np.float32)
    node._connection.send_packed_command([command("HSET", "key", rows=(np.arange(rows) << 8, vectors))])
    assert node._connection.read_response() == rows
    assert 0.95 < hash_bytes(rows, 8, 4 * width) / node("MEMORY", "USAGE", "key", "SAMPLES", 0) < 1.3
    assert 1 <= moved_bytes(rows, 4 * width) / len(node("DUMP", "key")) < 1.3


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru", "volatile-lru"])
def test_an_update_that_does_not_fit_writes_nothing(cluster, checkpoint, large, repo, policy):
    convert(checkpoint, repo, redis=cluster.addresses, backend="cpu")
    migrate.push_tables(repo)
    before = cluster.keys()
    cluster.leave_room(700_000, policy)
    cluster.everywhere("CONFIG", "RESETSTAT")
    assert "of its maxmemory is free" in refusal("update", repo, large, status=1)
    assert not any(b"hset" in report for report in cluster.everywhere("INFO", "commandstats"))
    assert cluster.keys() == before
    assert_serves(repo, checkpoint)

    cluster.leave_room(12_000_000, policy)
    assert migrate.push_tables(repo).served_versions == {"m": 2}
    assert_serves(repo, large)


@pytest.mark.parametrize("plugin", ["bundled", "merlin"])
def test_an_update_that_fills_the_cluster_is_taken_out_again(cluster, checkpoint, large, repo, monkeypatch, plugin):
    convert(checkpoint, repo, redis=cluster.addresses, plugin=plugin)
    migrate.push_tables(repo)
    before = cluster.keys()
    cluster.leave_room(700_000)
    with cluster.user(monkeypatch, *BLIND):
        message = refusal("update", repo, large, "--engine", "skip", status=1)
    assert "is full" in message and "have been removed." in message
    assert cluster.keys() == before
    assert_serves(repo, checkpoint)


@pytest.mark.parametrize(("policy", "words"), [("noeviction", "is full"), ("allkeys-random", "lost rows")])
def test_a_cluster_that_is_too_small_and_does_not_say_so(cluster, large, repo, monkeypatch, policy, words):
    convert(large, repo, redis=cluster.addresses, gpu_cache=0)
    cluster.leave_room(700_000, policy)
    with cluster.user(monkeypatch, *BLIND):
        assert words in refusal("tables", "push", repo, status=1)
    assert cluster.keys() == []
    cluster.everywhere("CONFIG", "SET", "maxmemory", 0)
    assert "not whole" in refusal("verify", repo, status=1)
    migrate.push_tables(repo)
    assert migrate.verify(repo).passed


def test_room_that_goes_during_a_push_stops_it_before_redis_evicts(cluster, checkpoint, large, repo, after_a_block):
    convert(checkpoint, repo, redis=cluster.addresses, backend="cpu")
    migrate.push_tables(repo)
    before = cluster.keys()
    after_a_block(lambda: cluster.leave_room(700_000, "allkeys-lru"))
    assert "have been removed." in refusal("update", repo, large, status=1)
    assert cluster.keys() == before
    assert_serves(repo, checkpoint)


def test_a_push_that_is_resumed_needs_room_only_for_the_rest(cluster, large, repo):
    convert(large, repo, redis=cluster.addresses)
    configure(repo, num_partitions=64)
    migrate.push_tables(repo)
    lost = cluster("HLEN", hash_key(repo, 0))
    cluster("DEL", hash_key(repo, 0))
    cluster.everywhere("CONFIG", "SET", "maxmemory", 1)
    assert "too full" in refusal("tables", "push", repo, status=1)
    cluster.leave_room(700_000)
    assert sent(repo) == lost
    cluster.everywhere("CONFIG", "SET", "maxmemory", 1)
    assert sent(repo) == 0


def test_a_version_can_be_removed_from_a_full_cluster(cluster, checkpoint, repo):
    convert(checkpoint, repo, redis=cluster.addresses)
    migrate.push_tables(repo)
    cluster.everywhere("CONFIG", "SET", "maxmemory", 1)
    assert open_store(open_version(repo)).remove(was_served=False, loaded=False) is None
    assert cluster.keys() == []


@pytest.mark.parametrize("ending", [KeyboardInterrupt, OutageError])
def test_a_push_that_is_cut_off_keeps_its_rows_for_the_next(cluster, large, repo, after_a_block, ending):
    def cut_off():
        if ending is KeyboardInterrupt:
            raise KeyboardInterrupt
        cluster.everywhere("CLIENT", "PAUSE", 60_000, "WRITE")

    convert(large, repo, redis=cluster.addresses)
    configure(repo, timeout_ms=500)
    after_a_block(cut_off)
    try:
        with pytest.raises(ending):
            migrate.push_tables(repo)
    finally:
        cluster.everywhere("CLIENT", "UNPAUSE")
    configure(repo, timeout_ms=5000)
    assert sent(repo) == ROWS - 2500
    assert_serves(repo, large)


def test_a_repair_that_fails_leaves_what_was_there(cluster, large, repo, after_a_block):
    convert(large, repo, redis=cluster.addresses)
    migrate.push_tables(repo)
    cluster("DEL", hash_key(repo, 0))
    cluster("HDEL", hash_key(repo, 1), cluster("HKEYS", hash_key(repo, 1))[0])
    before = hashes(cluster, "v")
    after_a_block(fail)
    assert "rows were there before" in refusal("tables", "push", repo)
    after = hashes(cluster, "v")
    assert after.keys() == before.keys()
    assert all(after[key].items() >= rows.items() for key, rows in before.items())


def test_rows_that_merlins_plugin_may_be_serving_stay(cluster, large, repo, after_a_block):
    convert(large, repo, redis=cluster.addresses, plugin="merlin")
    after_a_block(fail)
    assert "Merlin's plugin may be reading them" in refusal("tables", "push", repo)
    assert sum(map(len, hashes(cluster, "v").values())) == 2500


@pytest.mark.parametrize("reader", ["none", "connected", "unknown"])
def test_a_finished_table_stays_for_a_reader(cluster, repo, tmp_path, after_a_block, monkeypatch, reader):
    convert(write_checkpoint(tmp_path / "two", TWO_TABLES), repo, redis=cluster.addresses)
    migrate.push_tables(repo)
    table = open_store(open_version(repo)).open(0) if reader != "none" else None
    cluster.everywhere("FLUSHALL")
    after_a_block(fail, table=1)
    with cluster.user(monkeypatch, "+@all", *(["-client|list"] if reader == "unknown" else [])):
        assert "have been removed" in refusal("tables", "push", repo)
    assert cluster.keys("*table1*") == []
    assert table.holds(np.array([0])).all() if table else cluster.keys() == []
