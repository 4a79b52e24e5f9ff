"""What `convert --redis` writes and refuses. None of it needs a cluster."""

import json
import socket

import numpy as np
import pytest

import migrate
from migrate.options import make_options
from migrate.repository import volatile_db
from migrate.repository.ps_config import read_ps
from migrate.triton.config import read_config
from tests.sources.old_repository.old import add_old_model, edit_ps
from tests.support.cases import cli
from tests.support.checkpoints import snapshot, write_table
from tests.support.converting import TABLE, convert, refusal
from tests.tables.redis.clusters import configure


def test_convert_visits_no_cluster_and_names_the_push(checkpoint, repo):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        result = cli("convert", checkpoint, "-o", repo, "--backend", "cpu", "--redis", f"rediss://{address}/0")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert result.exit_code == 0
    assert f"hps-migrate tables push {repo}" in result.stdout
    block = {"type": "redis_cluster", "address": address, "num_partitions": 16, "enable_tls": True}
    assert read_ps(repo)["volatile_db"] == block


def test_addresses_are_normalised():
    given = ["redis://a.invalid:1/", " [::1]:2, a.invalid:01"]
    assert make_options(redis=given).redis == ("a.invalid:1", "[::1]:2")


@pytest.mark.parametrize(
    "address",
    [
        "redis://me:hunter2@a.invalid:1",
        "rediss://:hunter2,x@a.invalid:1",
        "redis://a.invalid:1?password=hunter2",
        "a.invalid:1,hunter2",
        "me:hunter2",
        "a.invalid:65536",
        "rediss://a.invalid:1,b.invalid:2",
        "",
    ],
)
def test_a_bad_address_is_refused_and_not_repeated(checkpoint, repo, address):
    result = cli("convert", checkpoint, "-o", repo, "--redis", address, "--json")
    assert result.exit_code == 2
    assert "--redis" in json.loads(result.stdout)["error"]
    assert "hunter2" not in result.stdout + result.stderr
    assert not repo.exists()


def test_options_that_cannot_use_redis(checkpoint, repo, nowhere):
    assert "--redis can't apply" in refusal("convert", checkpoint, "-o", repo, "--redis", nowhere, "--lookup=embedded")
    assert "IPv6" in refusal("convert", checkpoint, "-o", repo, "--redis", "[::1]:1", "--plugin=merlin")


def test_the_models_of_a_repository_share_one_cluster_or_none(checkpoint, repo, tmp_path, nowhere):
    convert(checkpoint, local := tmp_path / "local")
    convert(checkpoint, repo, redis=nowhere)
    configure(repo, password="hunter2", num_partitions=7)
    before = snapshot(tmp_path)
    for target, redis, words in [
        (local, nowhere, "tables in files"),
        (repo, None, "tables in Redis"),
        (repo, "other.invalid:1", "another Redis Cluster"),
        (repo, f"rediss://{nowhere}", "without TLS"),
    ]:
        with pytest.raises(migrate.InputError, match=words):
            convert(checkpoint, target, name="second", redis=redis)
    assert snapshot(tmp_path) == before

    first = read_ps(repo)
    convert(checkpoint, repo, name="second", redis=nowhere)
    convert(checkpoint, repo, name="third", lookup="embedded")
    assert read_ps(repo) == first | {"models": [*first["models"], read_ps(repo)["models"][1]]}


def test_a_table_is_named_after_its_content(checkpoint, retrained, tmp_path, nowhere):
    names = []
    for number, source in enumerate([checkpoint, checkpoint, retrained]):
        convert(source, tmp_path / str(number), redis=nowhere)
        names += read_ps(tmp_path / str(number))["models"][0]["embedding_table_names"]
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize("mistake", [{"password": 123456}, {"address": "redis://me:123456@a.invalid:1"}])
def test_a_mistake_in_ps_json_shows_no_password(checkpoint, repo, nowhere, mistake):
    convert(checkpoint, repo, redis=nowhere)
    configure(repo, **mistake)
    message = refusal("tables", "push", repo)
    assert f"volatile_db.{next(iter(mistake))} should be" in message
    assert "123456" not in message


def test_push_needs_a_model_that_was_converted_for_redis(checkpoint, repo, nowhere):
    convert(checkpoint, repo)
    assert "names no Redis Cluster for m" in refusal("tables", "push", repo)
    (repo / "ps.json").write_text(json.dumps(read_ps(repo) | {"volatile_db": {"type": "redis", "address": nowhere}}))
    assert "was not converted for one" in refusal("verify", repo)


def test_another_conversions_ps_json_is_refused(checkpoint, retrained, repo, tmp_path, nowhere):
    convert(checkpoint, repo, redis=nowhere)
    convert(retrained, tmp_path / "other", redis=nowhere)
    (tmp_path / "other/ps.json").replace(repo / "ps.json")
    assert "lists other tables" in refusal("verify", repo)


@pytest.mark.parametrize(
    ("rows", "width", "partitions"),
    [(30, 4, 1), (40_000_000, 128, 128), (10**9, 1, 128), (10**9, 128, 4096), (10**10, 128, 16384)],
)
def test_no_hash_passes_what_redis_can_move(rows, width, partitions):
    assert volatile_db.partitions_for(rows, 4 * width) == partitions
    assert rows * (8 + 4 * width) / partitions < 512 << 20
    assert not volatile_db.outgrows(rows, 4 * width, partitions)


@pytest.fixture
def grown(retrained, monkeypatch):
    """With this limit 16 partitions suit the `checkpoint` fixture. This table needs 128."""
    monkeypatch.setattr(volatile_db, "MOVABLE_BYTES", 200)
    write_table(retrained / TABLE, np.arange(300), np.zeros((300, 4)))
    return retrained


@pytest.mark.parametrize("plugin", ["bundled", "merlin"])
def test_a_first_conversion_sets_num_partitions(grown, repo, nowhere, plugin):
    convert(grown, repo, redis=nowhere, plugin=plugin)
    assert read_ps(repo)["volatile_db"]["num_partitions"] == 128
    assert read_ps(repo)["models"][0]["redis_table_ids"][0].isalnum()


@pytest.mark.parametrize(("shared", "ending"), [(2, "-p128"), (16, "-p128"), (64, "")])
def test_a_larger_model_leaves_the_others_partitions_alone(checkpoint, grown, repo, nowhere, shared, ending):
    convert(checkpoint, repo, redis=nowhere)
    configure(repo, num_partitions=shared)
    before = read_ps(repo)
    convert(grown, repo, name="second", redis=nowhere)
    added = read_ps(repo)["models"][1]
    assert read_ps(repo) == before | {"models": [*before["models"], added]}
    assert added["redis_table_ids"][0][32:] == ending


def test_merlins_plugin_has_one_number_of_partitions_for_all_tables(checkpoint, grown, repo, nowhere):
    convert(checkpoint, repo, redis=nowhere, plugin="merlin")
    before = snapshot(repo)
    assert "set num_partitions to 128" in refusal("update", repo, grown, "--engine", "skip")
    assert snapshot(repo) == before
    configure(repo, num_partitions=128)
    convert(grown, repo, name="second", redis=nowhere, plugin="merlin")
    assert all(entry["redis_table_ids"][0].isalnum() for entry in read_ps(repo)["models"])


def test_an_old_repositorys_partitions_are_raised_to_suit_its_tables(tmp_path, repo, nowhere, monkeypatch):
    monkeypatch.setattr(volatile_db, "MOVABLE_BYTES", 200)
    block = {"type": "redis_cluster", "address": nowhere, "num_partitions": 1}
    add_old_model(old := tmp_path / "old", "a")
    edit_ps(add_old_model(old, "b"), volatile_db=block)
    for name in "ab":
        migrate.convert(old, repo, name=name, engine="skip", plugin="merlin")
    entry, written = read_ps(repo)["models"][0], read_ps(repo)["volatile_db"]
    needed = volatile_db.partitions_for(entry["redis_table_rows"][0], 4 * entry["embedding_vecsize_per_table"][0])
    assert written["num_partitions"] == needed > 1


def test_merlins_plugin_gets_no_certificate_names_but_the_users(checkpoint, repo, nowhere):
    convert(checkpoint, repo, redis=f"rediss://{nowhere}", plugin="merlin")
    names = "tls_ca_certificate", "tls_client_certificate", "tls_client_key", "tls_server_name_identification"
    assert read_ps(repo)["volatile_db"].items() >= dict.fromkeys(names, "").items()


def test_merlins_plugin_gets_no_more_buffers_than_it_has_room_for(checkpoint, repo):
    convert(checkpoint, repo, plugin="merlin", instances=300)
    assert read_ps(repo)["models"][0]["num_of_worker_buffer_in_pool"] == 256
    assert read_config(repo / "m/config.pbtxt").instance_group[0].count == 300


@pytest.mark.parametrize("edit", [{"num_partitions": 4}, {"num_node_connections": 17}, {"num_node_connections": 0}])
def test_settings_with_which_merlins_plugin_aborts_are_refused(checkpoint, retrained, repo, nowhere, edit):
    convert(checkpoint, repo, redis=nowhere, plugin="merlin")
    configure(repo, **edit)
    assert "Merlin's plugin aborts" in refusal("tables", "push", repo)
    assert "Merlin's plugin aborts" in refusal("update", repo, retrained, "--engine", "skip")
