"""The store's Redis tier and Python's, held to the same behaviour on real clusters."""

import json
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import migrate
from migrate.graph.plugin_nodes import PluginCall
from migrate.repository.ps_config import read_ps
from migrate.repository.versions import open_version
from migrate.runners.cpu import open_table
from tests.plugin.tools import run, without_address_randomisation
from tests.support.checkpoints import write_table
from tests.support.converting import TABLE, convert
from tests.support.environment import require
from tests.tables.redis.clusters import (
    PASSWORD,
    SERVER_NAME,
    Cluster,
    clear_environment,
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
ASKED = np.array([*range(-3, 1000), 3, 3, *WIDE_KEYS, 2**32 + 3])


class PythonReader:
    def __init__(self, repository):
        call = PluginCall(model_name="m-v1", table_id=0, width=4, keys="keys", vectors="vectors")
        self.lookup = open_table(open_version(repository), call).lookup


class StoreReader:
    """The C++ store, in a process that stays up between lookups."""

    def __init__(self, repository, build, processes):
        command = [*without_address_randomisation(), build / "tests/host_server", repository / "ps.json", "m-v1", "0"]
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


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    clear_environment(monkeypatch)


@pytest.fixture(scope="module")
def build(sanitized_build):
    for header in "hiredis/hiredis.h", "openssl/ssl.h":
        found = run("c++", "-E", "-xc++", "-", input=f"#if !__has_include(<{header}>)\n#error\n#endif\n")
        require(found.returncode == 0, f"no {header} (see .ci/install-redis)")
    return sanitized_build


@pytest.fixture
def readers(build):
    """A function for each language, which opens a repository's table."""
    with ExitStack() as processes:
        yield PythonReader, lambda repository: StoreReader(repository, build, processes)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("redis")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.everywhere("FLUSHALL")
    return shared_cluster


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


def edit_entry(repository, **settings):
    document = read_ps(repository)
    document["models"][0] |= settings
    (repository / "ps.json").write_text(json.dumps(document))


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_rows_are_bit_equal_with_no_table_files(cluster, converting, readers, share):
    migrate.push_tables(repository := converting(cluster.addresses, gpu_cache=share))
    shutil.rmtree(repository / "m/1/tables")
    edit_entry(repository, default_value_for_each_table=[0.5])
    for reader in (open_reader(repository) for open_reader in readers):
        for asked in ASKED[::2], ASKED, ASKED[::-1]:
            assert_exact(reader, asked, default=0.5)


def test_a_request_of_more_keys_than_one_exchange_takes(pushed, readers):
    for open_reader in readers:
        assert_exact(open_reader(pushed), np.arange(140_000) * 7919 % 140_000)


def test_32_bit_keys_are_not_truncated(cluster, converting, readers):
    repository = converting(cluster.addresses, KEYS, plugin="merlin")
    configure(repository, num_partitions=7)
    migrate.push_tables(repository)
    for open_reader in readers:
        assert_exact(open_reader(repository), stored=KEYS)


def test_the_default_share_reads_redis_and_then_remembers(cluster, converting, readers):
    migrate.push_tables(repository := converting(cluster.addresses, gpu_cache=None))
    opened = [open_reader(repository) for open_reader in readers]
    for reader in opened:
        assert_exact(reader, KEYS[:1])
    cluster.everywhere("FLUSHALL")
    for reader in opened:
        assert_exact(reader, KEYS[:1])
        with pytest.raises(migrate.MigrateError, match="not whole"):
            reader.lookup(KEYS[1:2])


def test_the_files_stand_in_for_a_check_before_the_push(converting, readers, monkeypatch):
    monkeypatch.setenv("HPS_TABLES_FROM_FILES", "1")
    with unused_address() as address:
        repository = converting(address, gpu_cache=0.5)
        for open_reader in readers:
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
def test_a_table_that_is_not_whole_neither_answers_nor_loads(cluster, pushed, readers, damage, words):
    opened = [open_reader(pushed) for open_reader in readers]
    damage(cluster, hash_key(pushed, 5, suffix=""))
    for reader, open_reader in zip(opened, readers, strict=True):
        with pytest.raises(migrate.MigrateError, match=words):
            reader.lookup(ASKED)
        with pytest.raises(migrate.MigrateError, match=words):
            open_reader(pushed)


def test_other_partitions_and_other_widths_are_refused(cluster, pushed, readers):
    cluster("HSET", hash_key(pushed, 0), bytes(8), "short")
    for open_reader in readers:
        with pytest.raises(migrate.MigrateError, match="a row of 5 bytes; expected 16"):
            open_reader(pushed).lookup(ASKED)
    configure(pushed, num_partitions=8)
    for open_reader in readers:
        with pytest.raises(migrate.MigrateError, match="another num_partitions"):
            open_reader(pushed)


def test_a_dead_first_address_is_passed_over(cluster, pushed, readers):
    with unused_address() as address:
        configure(pushed, address=f"{address}, {cluster.nodes[2].address}")
        for open_reader in readers:
            assert_exact(open_reader(pushed))


def test_a_node_that_hangs_is_an_error_in_bounded_time(cluster, pushed, readers):
    configure(pushed, timeout_ms=500)
    opened, node = [open_reader(pushed) for open_reader in readers], cluster.owner(hash_key(pushed, 0))
    node.process.send_signal(signal.SIGSTOP)
    try:
        for reader in opened:
            with pytest.raises(migrate.MigrateError, match=f"did not answer within 0.5 seconds. Node {node.address}"):
                reader.lookup(ASKED)
    finally:
        node.process.send_signal(signal.SIGCONT)
    for reader in opened:
        assert_exact(reader, ASKED[::-1])


def test_a_slot_that_moves_is_followed(cluster, pushed, readers):
    opened, source = [open_reader(pushed) for open_reader in readers], cluster.owner(hash_key(pushed, 0))
    target, slot = next(n for n in cluster.nodes if n is not source), source("CLUSTER", "KEYSLOT", hash_key(pushed, 0))
    target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
    source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
    with ThreadPoolExecutor(2) as pool:
        lookups = []
        for key in source("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source("MIGRATE", "127.0.0.1", target.port, key, 0, 5000)
            lookups = lookups or [pool.submit(assert_exact, reader) for reader in opened]
            time.sleep(0.1)
        for node in target, *cluster.nodes:
            node("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        assert [lookup.result() for lookup in lookups] == [None, None]


def test_a_node_killed_under_load_gives_errors_until_its_replica_takes_over(converting, readers, tmp_path):
    answered, failures, done = [0, 0], [[], []], threading.Event()

    def client(number, reader):
        while not done.is_set():
            try:
                assert_exact(reader)
                answered[number] += 1
            except migrate.MigrateError as error:
                failures[number].append(str(error))

    with Cluster(tmp_path) as cluster, ThreadPoolExecutor(2) as pool:
        repository = converting(cluster.addresses)
        victim = cluster.owner(hash_key(repository, 0))
        migrate.push_tables(repository)
        replica = cluster.add_replica(victim)
        configure(repository, address=victim.address, timeout_ms=500)
        clients = [pool.submit(client, number, open_reader(repository)) for number, open_reader in enumerate(readers)]
        try:
            wait_until(lambda: min(answered) >= 5)
            victim.kill()
            wait_until(lambda: all(failures))
            before = list(answered)
            replica("CLUSTER", "FAILOVER", "TAKEOVER")
            wait_until(lambda: all(now >= then + 5 for now, then in zip(answered, before, strict=True)))
        finally:
            done.set()
            for each in clients:
                each.result()
    assert all("did not answer within" in message for messages in failures for message in messages)


def test_tls_with_a_password_from_ps_json_or_the_environment(secure_cluster, secured, readers, monkeypatch):
    for open_reader in readers:
        assert_exact(open_reader(secured))
    reading = ["+multi", "+exec", "+get", "+hlen", "+hmget", "+cluster|slots"]
    secure_cluster.everywhere("ACL", "SETUSER", "reader", "on", ">another", "~hps_et*", *reading)
    monkeypatch.setenv("HPS_REDIS_USER", "reader")
    monkeypatch.setenv("HPS_REDIS_PASSWORD", "another")
    for open_reader in readers:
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
def test_a_refused_login_is_explained_without_the_password(secured, readers, mistake, words):
    configure(secured, **mistake)
    for open_reader in readers:
        with pytest.raises(migrate.MigrateError, match=words) as caught:
            open_reader(secured)
        assert "hunter" not in str(caught.value)


def test_the_password_stays_in_ps_json(secured, checkpoint):
    reports = migrate.update(secured, checkpoint, engine="skip"), migrate.push_tables(secured), migrate.verify(secured)
    assert reports[-1].passed
    assert "hunter2" not in "".join(f"{report} {report.to_dict()}" for report in reports)
    files = [path for path in secured.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert files == [secured / "ps.json"]
