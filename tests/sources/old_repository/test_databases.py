"""Which database blocks carry over. Nothing here connects to anything."""

from pathlib import Path

import pytest

from migrate.errors import InputError
from migrate.options import make_options
from migrate.sources.old_repository.databases import carried_databases
from migrate.sources.old_repository.old_ps import OldPs
from tests.sources.old_repository.old import has

REDIS = {"type": "redis_cluster", "address": "a.invalid:1, b.invalid:2", "password": "hunter2", "overflow_margin": "9"}
ROCKS = {"type": "rocksdb", "path": "/data/rocks", "read_only": "false"}


def carried(settings, **options):
    result = carried_databases(OldPs(Path("ps.json"), {}, settings), make_options(**options))
    assert "hunter2" not in f"{result!r} {result.notes}"
    return result


@pytest.mark.parametrize(
    "settings",
    [{"volatile_db": REDIS}, {"distributed_db": REDIS}, {"db_type": "hierarchy", "redis_ip": REDIS["address"]}],
)
def test_redis_is_found_in_every_dialect(settings):
    assert carried(settings).redis == ("a.invalid:1", "b.invalid:2")


@pytest.mark.parametrize(("old_tls", "given"), [("true", None), (True, "a.invalid:1"), (False, "rediss://a.invalid:1")])
def test_tls_stays_on_whoever_asks_for_it(old_tls, given):
    result = carried({"volatile_db": REDIS | {"address": "a.invalid:1", "enable_tls": old_tls}}, redis=given)
    assert result.redis == ("rediss://a.invalid:1",)
    assert result.blocks["volatile_db"].items() >= {"address": "a.invalid:1", "enable_tls": True}.items()


def test_a_password_does_not_follow_to_another_cluster_or_an_embedded_model():
    for options in {"redis": ["c.invalid:3"]}, {"lookup": "embedded"}:
        result = carried({"volatile_db": REDIS}, **options)
        assert result.blocks == {} and has(result.notes, "Dropped", "Redis")


def test_a_bad_address_is_refused_without_being_shown():
    with pytest.raises(InputError, match="HOST:PORT") as caught:
        carried({"volatile_db": REDIS | {"address": "me:hunter2@a.invalid:1"}})
    assert "hunter2" not in str(caught.value)


def test_the_bundled_plugin_gets_no_block_but_redis():
    result = carried({"volatile_db": {"type": "hash_map"}, "persistent_db": ROCKS})
    assert result.blocks == {}
    assert has(result.notes, "Dropped volatile_db") and has(result.notes, "Dropped persistent_db")


def test_merlins_plugin_may_forget_keys_only_with_a_database_behind_it():
    backed = carried({"volatile_db": REDIS, "persistent_db": ROCKS}, plugin="merlin")
    assert backed.blocks["volatile_db"]["overflow_margin"] == 9
    assert backed.blocks["persistent_db"] == ROCKS | {"read_only": False}

    alone = carried({"volatile_db": REDIS, "persistent_db": ROCKS | {"read_only": True}}, plugin="merlin")
    assert set(alone.blocks) == {"volatile_db"} and "overflow_margin" not in alone.blocks["volatile_db"]
    assert has(alone.notes, "Dropped overflow_margin")


@pytest.mark.parametrize("database", [{"volatile_db": REDIS}, {"persistent_db": ROCKS}, {}])
@pytest.mark.parametrize(("source", "fed"), [("kafka_message_queue", True), ("kafka", True), ("null", False)])
def test_databases_fed_by_kafka_may_hold_rows_that_the_files_lack(database, source, fed):
    notes = " ".join(carried(database | {"update_source": {"type": source}}).notes)
    assert ("that the files lack" in notes) == fed
    assert "whole" not in notes


@pytest.mark.parametrize(
    ("old", "connections"),
    [
        ({"num_partitions": "2"}, 2),
        ({"num_partitions": 8, "num_node_connections": 9}, 8),
        ({"num_partitions": 5}, None),
    ],
)
def test_merlins_plugin_gets_no_more_connections_than_partitions(old, connections):
    result = carried({"volatile_db": REDIS | old}, plugin="merlin")
    assert result.blocks["volatile_db"].get("num_node_connections") == connections


def test_the_certificate_names_that_hps_took_by_default_are_written_out():
    result = carried({"volatile_db": REDIS | {"enable_tls": True, "tls_ca_certificate": "/ca.crt"}}, plugin="merlin")
    block = result.blocks["volatile_db"]
    assert (block["tls_ca_certificate"], block["tls_client_key"]) == ("/ca.crt", "client_key.pem")
    assert has(result.notes, "TLS", "client_cert.pem")
