"""One set of scenarios on real clusters, for both clients: Python's and the plugin's."""

import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

import migrate
from migrate.common.row_formats import ROW_FORMATS
from migrate.graph.plugin_nodes import PluginCall
from migrate.repository import volatile_db
from migrate.repository.versions import open_version
from migrate.runners.cpu import open_tables
from migrate.tables.store import store_to_read
from tests.plugin.tools import run, without_address_randomisation
from tests.support.checkpoints import write_table
from tests.support.converting import TABLE, convert, requests
from tests.support.editing import edit_ps
from tests.support.environment import require
from tests.support.forks import check_in_forks
from tests.tables.redis.clusters import (
    PASSWORD,
    SERVER_NAME,
    Cluster,
    configure,
    hash_key,
    make_certificates,
    unused_address,
    wait_until,
)

pytestmark = pytest.mark.xdist_group("plugin")

WIDE_KEYS = [-2, 2**32, 2**40 + 1, -(2**63), 2**63 - 1]
KEYS = np.arange(0, 900, 3)
VECTORS = np.random.default_rng(0).normal(0, 0.2, (len(KEYS) + len(WIDE_KEYS), 4)).astype(np.float32)
VECTORS[1] = [-0.0, 1e-45, *np.frombuffer(b"\r\n\r\n$-1\r", np.float32)]
READING = ["+get", "+hlen", "+hmget", "+cluster|slots"]
ASKED = np.array([*range(-3, 1000), 3, 3, *WIDE_KEYS, 2**32 + 3])


class PythonReader:
    def __init__(self, repository, number=1):
        call = PluginCall(model_name=f"m-v{number}", table_id=0, width=4, keys="keys", vectors="vectors")
        self.lookup = open_tables(store_to_read(open_version(repository, "m", number)), [call])[0].lookup


class StoreReader:
    """The C++ store, in a process that stays up between lookups."""

    def __init__(self, repository, number=1, *, build, processes):
        table = repository / "ps.json", f"m-v{number}", "0"
        command = [*without_address_randomisation(), build / "tests/host_server", *table]
        self._file = repository.parent / "exchange"
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        processes.callback(self._end)
        self._await()

    def lookup(self, keys):
        keys.astype("<i8").tofile(self._file)
        print(self._file, file=self._process.stdin, flush=True)
        self._await()
        return np.fromfile(self._file, np.float32).reshape(len(keys), 4)

    def _await(self):
        line = self._process.stdout.readline()
        assert line, "the store crashed"
        if not line.startswith("ok"):
            raise migrate.MigrateError(line)

    def _end(self):
        self._process.communicate(timeout=30)
        assert self._process.returncode == 0


@pytest.fixture(scope="module")
def build(sanitized_build):
    for header in "hiredis/hiredis.h", "openssl/ssl.h":
        found = run("c++", "-E", "-xc++", "-", input=f"#if !__has_include(<{header}>)\n#error\n#endif\n")
        require(found.returncode == 0, f"no {header} (see .ci/install-redis)")
    return sanitized_build


@pytest.fixture(params=["python", "plugin"])
def open_reader(request, monkeypatch):
    """Opens a repository's table."""
    monkeypatch.delenv("HPS_PS_CONFIG", raising=False)
    with ExitStack() as processes:
        if request.param == "python":
            yield PythonReader
        else:
            yield partial(StoreReader, build=request.getfixturevalue("build"), processes=processes)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def secure_cluster(tmp_path_factory, certificates):
    with Cluster(tmp_path_factory.mktemp("redis"), certificates) as cluster:
        yield cluster


@pytest.fixture
def converting(checkpoint, repo):
    def converting(addresses, keys=(*KEYS, *WIDE_KEYS), **options):
        write_table(checkpoint / TABLE, keys, VECTORS[: len(keys)])
        convert(checkpoint, repo, redis=addresses, **({"gpu_cache": 0} | options))
        return repo

    return converting


@pytest.fixture
def pushed(cluster, converting):
    migrate.push_tables(repository := converting(cluster.addresses))
    return repository


@pytest.fixture
def secured(secure_cluster, certificates, converting):
    repository = converting(f"rediss://{secure_cluster.nodes[0].address}")
    for name in "ca.crt", "other.crt", "client.crt", "client.key":
        shutil.copy(certificates / name, repository)
    files = {"tls_ca_certificate": "ca.crt", "tls_client_certificate": "client.crt", "tls_client_key": "client.key"}
    configure(repository, password=PASSWORD, tls_server_name_identification=SERVER_NAME, **files)
    migrate.push_tables(repository)
    return repository


def assert_exact(reader, asked=ASKED, stored=(*KEYS, *WIDE_KEYS), default=0.0):
    rows = dict(zip(stored, VECTORS, strict=False))
    expected = np.array([rows.get(key, [default] * 4) for key in asked.tolist()], np.float32)
    np.testing.assert_array_equal(reader.lookup(asked).view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_rows_are_bit_equal_with_no_table_files(cluster, converting, open_reader, share):
    migrate.push_tables(repository := converting(cluster.addresses, gpu_cache=share))
    shutil.rmtree(repository / "m/1/tables")
    edit_ps(repository, default_value_for_each_table=[0.5])
    reader = open_reader(repository)
    for asked in ASKED[::2], ASKED, ASKED[::-1]:
        assert_exact(reader, asked, default=0.5)


def test_a_request_of_more_keys_than_one_exchange_takes(pushed, open_reader):
    assert_exact(open_reader(pushed), np.arange(140_000) * 7919 % 140_000)


def test_32_bit_keys_are_not_truncated(cluster, converting, open_reader):
    repository = converting(cluster.addresses, KEYS, plugin="merlin")
    configure(repository, num_partitions=7)
    migrate.push_tables(repository)
    assert_exact(open_reader(repository), stored=KEYS)


def test_the_default_share_reads_redis_and_then_remembers(cluster, converting, open_reader):
    migrate.push_tables(repository := converting(cluster.addresses, gpu_cache=None))
    reader = open_reader(repository)
    assert_exact(reader, KEYS[:1])
    cluster.everywhere("FLUSHALL")
    assert_exact(reader, KEYS[:1])
    with pytest.raises(migrate.MigrateError, match="not whole"):
        reader.lookup(KEYS[1:2])


def test_the_files_stand_in_for_a_check_before_the_push(converting, open_reader, monkeypatch):
    monkeypatch.setenv("HPS_TABLES_FROM_FILES", "1")
    with unused_address() as address:
        repository = converting(address, gpu_cache=0.5)
        assert_exact(open_reader(repository))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda run, key: run("DEL", key + "seal"), "has not been pushed in full"),
        (lambda run, key: run("DEL", key + "v"), "and now has 0"),
        (lambda run, key: run("HDEL", key + "v", run("HKEYS", key + "v")[0]), "rows when it was pushed"),
        (lambda run, key: run("SETRANGE", key + "seal", 0, "another"), "belongs to another checkpoint"),
    ],
    ids=["unsealed", "evicted", "a row short", "another checkpoint"],
)
def test_a_table_that_is_not_whole_neither_answers_nor_loads(cluster, pushed, open_reader, damage, words):
    reader = open_reader(pushed)
    damage(cluster, hash_key(pushed, 5, suffix=""))
    with pytest.raises(migrate.MigrateError, match=words):
        reader.lookup(ASKED)
    with pytest.raises(migrate.MigrateError, match=words):
        open_reader(pushed)


def test_other_partitions_and_other_widths_are_refused(cluster, pushed, open_reader):
    cluster("HSET", hash_key(pushed, 0), bytes(8), "short")
    with pytest.raises(migrate.MigrateError, match="a row of 5 bytes; expected 16"):
        open_reader(pushed).lookup(ASKED)
    configure(pushed, num_partitions=8)
    with pytest.raises(migrate.MigrateError, match="another num_partitions"):
        open_reader(pushed)


def test_a_dead_first_address_is_passed_over(cluster, pushed, open_reader):
    with unused_address() as address:
        configure(pushed, address=f"{address}, {cluster.nodes[2].address}")
        assert_exact(open_reader(pushed))


def test_a_node_that_hangs_is_an_error_in_bounded_time(cluster, pushed, open_reader):
    configure(pushed, timeout_ms=500)
    reader, node = open_reader(pushed), cluster.owner(hash_key(pushed, 0))
    node.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(migrate.MigrateError, match=f"did not answer within 0.5 seconds. Node {node.address}"):
            reader.lookup(ASKED)
    finally:
        node.process.send_signal(signal.SIGCONT)
    assert_exact(reader, ASKED[::-1])


def test_a_full_cluster_still_answers_and_loads(cluster, pushed, open_reader):
    reader = open_reader(pushed)
    cluster.everywhere("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(Exception, match="used memory > 'maxmemory'"):
        cluster("SET", "anything", "more")
    assert_exact(reader)
    assert_exact(open_reader(pushed))


@pytest.mark.parametrize("order", [("v", "seal"), ("seal", "v")], ids="-".join)
def test_a_slot_is_read_at_every_step_of_its_move(cluster, pushed, open_reader, order):
    reader = open_reader(pushed)
    with cluster.moving(hash_key(pushed, 0)) as move:
        assert_exact(reader)
        for suffix in order:
            move(hash_key(pushed, 0, suffix))
            assert_exact(reader)
            assert_exact(open_reader(pushed))
    assert_exact(reader)


def test_a_slot_is_followed_to_a_new_node_whose_host_is_left_out(converting, open_reader, tmp_path):
    with Cluster(tmp_path) as cluster:
        migrate.push_tables(repository := converting(cluster.addresses))
        reader, new = open_reader(repository), cluster.add_node()
        with cluster.moving(hash_key(repository, 0), new) as move:
            move(hash_key(repository, 0))
            assert_exact(reader)
            cluster.everywhere("CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint")
            assert_exact(reader)
        assert_exact(reader)


def test_rows_that_are_lost_while_their_slot_moves_are_not_taken_for_unknown_keys(cluster, pushed, open_reader):
    reader = open_reader(pushed)
    cluster("DEL", hash_key(pushed, 0))
    with cluster.moving(hash_key(pushed, 0)), pytest.raises(migrate.MigrateError, match="and now has 0"):
        reader.lookup(ASKED)


def test_a_user_who_may_not_follow_a_moving_slot_waits_for_it(cluster, pushed, open_reader, monkeypatch):
    with cluster.user(monkeypatch, *READING), ThreadPoolExecutor(1) as pool:
        patient = open_reader(pushed)
        configure(pushed, timeout_ms=300)
        hasty = open_reader(pushed)
        with cluster.moving(hash_key(pushed, 0)) as move:
            move(hash_key(pushed, 0))
            with pytest.raises(migrate.MigrateError, match=r"did not answer .* 'asking'"):
                hasty.lookup(ASKED)
            cluster.everywhere("ACL", "LOG", "RESET")
            lookup = pool.submit(assert_exact, patient)
            wait_until(lambda: any(cluster.everywhere("ACL", "LOG")))
        lookup.result()


def test_a_table_that_outgrows_its_partitions_gets_its_own(cluster, pushed, checkpoint, open_reader, monkeypatch):
    old = open_reader(pushed)
    monkeypatch.setattr(volatile_db, "MOVABLE_BYTES", 400)
    write_table(checkpoint / TABLE, stored := (*KEYS, *WIDE_KEYS[:-1], 1), VECTORS)
    migrate.update(pushed, checkpoint, engine="skip")
    assert (len(cluster.keys("*m-v1*seal")), len(cluster.keys("*m-v2*seal"))) == (16, 64)
    assert_exact(open_reader(pushed, 2), stored=stored)
    assert_exact(old)
    assert_exact(open_reader(pushed))


def test_a_reader_keeps_its_rows_when_num_partitions_changes(cluster, pushed, open_reader):
    reader = open_reader(pushed)
    configure(pushed, num_partitions=8)
    with pytest.raises(migrate.MachineError, match="Stop the server and push again"):
        migrate.push_tables(pushed)
    assert_exact(reader)


def test_a_node_killed_under_load_gives_errors_until_its_replica_takes_over(converting, open_reader, tmp_path):
    answers, failures, done = [], [], threading.Event()

    def client(reader):
        while not done.is_set():
            try:
                answers.append(assert_exact(reader))
            except migrate.MigrateError as error:
                failures.append(str(error))

    with Cluster(tmp_path) as cluster, ThreadPoolExecutor(1) as pool:
        repository = converting(cluster.addresses)
        victim = cluster.owner(hash_key(repository, 0))
        migrate.push_tables(repository)
        replica = cluster.add_replica(victim)
        configure(repository, address=victim.address, timeout_ms=500)
        running = pool.submit(client, open_reader(repository))
        try:
            wait_until(lambda: len(answers) >= 5)
            victim.kill()
            wait_until(lambda: failures)
            before = len(answers)
            replica("CLUSTER", "FAILOVER", "TAKEOVER")
            wait_until(lambda: len(answers) >= before + 5)
        finally:
            done.set()
            running.result()
    assert all("did not answer within" in message for message in failures)


def test_tls_with_a_password_from_ps_json_or_the_environment(secure_cluster, secured, open_reader, monkeypatch):
    assert_exact(open_reader(secured))
    with secure_cluster.user(monkeypatch, *READING):
        assert_exact(open_reader(secured))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"password": "hunter3"}, "refused the user or password"),
        ({"password": ""}, "needs a password"),
        ({"tls_ca_certificate": "other.crt"}, "is not trusted"),
        ({"tls_ca_certificate": ""}, "is not trusted"),
        ({"tls_ca_certificate": "client.key"}, "not load tls_ca_certificate"),
        ({"tls_server_name_identification": "other.invalid"}, "not trusted for the name other.invalid"),
        ({"tls_server_name_identification": ""}, "not trusted for the name 127.0.0.1"),
        ({"tls_client_certificate": "", "timeout_ms": 200}, "TLS settings"),
        ({"enable_tls": False, "timeout_ms": 200}, "TLS settings"),
    ],
    ids=str,
)
def test_a_refused_login_is_explained_without_the_password(secured, open_reader, mistake, words):
    configure(secured, **mistake)
    with pytest.raises(migrate.MigrateError, match=words) as caught:
        open_reader(secured)
    assert "hunter" not in str(caught.value)


def test_the_password_stays_in_ps_json(secured, retrained):
    reports = migrate.update(secured, retrained, engine="skip"), migrate.push_tables(secured), migrate.verify(secured)
    assert reports[0].changed
    assert reports[-1].passed
    assert "hunter2" not in "".join(f"{report} {report.to_dict()}" for report in reports)
    files = [path for path in secured.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert files == [secured / "ps.json"]


@pytest.mark.parametrize("rows", ["fp16", "int8"])
def test_rounded_rows_are_read_from_redis_and_from_files(rows, cluster, converting, open_reader, monkeypatch):
    repository = converting(cluster.addresses, rows=rows, gpu_cache=0.5)
    migrate.push_tables(repository)
    keys, expected = np.array([*KEYS, *WIDE_KEYS, 1]), [*ROW_FORMATS[rows].rounded(VECTORS), np.zeros(4)]
    reader = open_reader(repository)
    for _ in "from Redis", "partly from the cache":
        np.testing.assert_array_equal(reader.lookup(keys), expected)
    assert migrate.verify(repository).comparison.rounding.lookups_checked == len(VECTORS)
    monkeypatch.setenv("HPS_TABLES_FROM_FILES", "1")
    np.testing.assert_array_equal(open_reader(repository).lookup(keys), expected)


@pytest.mark.parametrize("claimed", ["fp32", "fp16"])
def test_rows_are_not_read_as_another_format(claimed, cluster, converting, open_reader):
    migrate.push_tables(repository := converting(cluster.addresses, rows="int8"))
    edit_ps(repository, row_format=claimed)
    with pytest.raises(migrate.MigrateError, match="row_format"):
        open_reader(repository)


def test_forks_of_a_loaded_model_get_only_their_own_rows(pushed):
    with migrate.load(pushed) as model:
        check_in_forks(model, [requests(5, seed) for seed in range(3)], rounds=100)
