"""What `convert --redis` writes and refuses. None of it needs a cluster."""

import json
import socket

import pytest

import migrate
from migrate.options import make_options
from migrate.repository.ps_config import read_ps
from tests.support.cases import cli
from tests.support.checkpoints import snapshot
from tests.support.converting import convert, refusal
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
