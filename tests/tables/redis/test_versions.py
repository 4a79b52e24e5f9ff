"""`update`, `rollback` and `serve`, with the tables in Redis."""

import shutil

import pytest

import migrate
from migrate.repository.ps_config import read_ps
from migrate.repository.versions import open_version
from migrate.triton.client import TritonError
from tests.support.cases import assert_same, cli
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, TABLE, answers, convert, refusal, requests
from tests.support.ensembles import CLICKS, convert_day_1, update_to
from tests.support.triton import serving
from tests.tables.redis.clusters import configure, hash_key

pytestmark = pytest.mark.xdist_group("redis")


@pytest.fixture
def pushed(cluster, checkpoint, repo):
    convert(checkpoint, repo, backend="cpu", redis=cluster.addresses, gpu_cache=0)
    migrate.push_tables(repo)
    return repo


def versions_in(cluster):
    return {int(key.split("-v")[1].split(".")[0]) for key in cluster.keys("hps_et*")}


def assert_serves(repository, checkpoint, url=None):
    assert_same(migrate.predict(repository, requests(), url=url).outputs, answers(checkpoint, requests()))


def test_update_pushes_and_keep_removes(cluster, pushed, checkpoint, retrained):
    configure(pushed, overflow_policy="evict_oldest")
    assert migrate.update(pushed, retrained).pushed[0].sent_rows == 30
    assert_serves(pushed, retrained)
    assert migrate.rollback(pushed).served_version == 1
    assert_serves(pushed, checkpoint)
    assert versions_in(cluster) == {1, 2}
    assert migrate.update(pushed, retrained, keep=1).removed_versions == (1, 2)
    assert versions_in(cluster) == {3}
    assert read_ps(pushed)["volatile_db"]["overflow_policy"] == "evict_oldest"


def test_a_new_version_waits_for_its_tables(cluster, pushed, retrained, nowhere):
    configure(pushed, address=nowhere, timeout_ms=100)
    message = refusal("update", pushed, retrained, "--keep", 1, status=1)
    assert f"To go on, run: hps-migrate tables push {pushed} --name m" in message
    assert open_version(pushed).number == 1
    configure(pushed, address=cluster.addresses, timeout_ms=5000)
    assert migrate.push_tables(pushed).served_versions == {"m": 2}
    assert_serves(pushed, retrained)
    assert migrate.rollback(pushed).served_version == 1
    assert migrate.push_tables(pushed).served_versions == {"m": 1}


def test_pushing_does_not_serve_a_version_that_lacks_its_engine(cluster, checkpoint, retrained, repo):
    convert(checkpoint, repo, redis=cluster.addresses)
    assert migrate.update(repo, retrained, engine="skip").served_version == 1
    result = migrate.push_tables(repo)
    assert (result.served_versions, versions_in(cluster)) == ({"m": 1}, {1, 2})
    assert result.next_commands == (f"hps-migrate build {repo}",)


def test_rollback_refuses_a_version_whose_tables_are_gone(cluster, pushed, checkpoint, retrained):
    migrate.update(pushed, retrained)
    cluster("DEL", hash_key(pushed, 3))
    advice = refusal("rollback", pushed, status=1).split("Run: hps-migrate ")[1]
    assert open_version(pushed).number == 2
    assert cli(*advice.split()).exit_code == 0
    assert migrate.rollback(pushed).served_version == 1
    assert_serves(pushed, checkpoint)


def test_a_referenced_table_may_go_once_it_is_pushed(cluster, checkpoint, repo):
    convert(checkpoint, repo, redis=cluster.addresses, tables="reference")
    expected = answers(checkpoint, requests())
    migrate.push_tables(repo)
    shutil.rmtree(checkpoint / TABLE)
    assert_same(migrate.predict(repo, requests()).outputs, expected)
    assert migrate.verify(repo).passed


def test_data_is_scored_and_doctor_looks_in_redis_with_no_table_files(cluster, repo):
    convert(SAMPLE, repo, backend="cpu", redis=cluster.addresses, slot_sizes=SAMPLE_SLOT_SIZES, iteration=1000)
    gate = migrate.update(repo, SAMPLE, data=SAMPLE / "heldout", keep=1).data
    shutil.rmtree(repo / "m/2/tables")
    assert migrate.verify(repo, data=SAMPLE / "heldout").data == gate
    assert migrate.doctor(repo).passed, migrate.doctor(repo)
    cluster.everywhere("FLUSHALL")
    assert "not whole in Redis" in str(migrate.doctor(repo))


def test_on_triton(cluster, pushed, checkpoint, retrained):
    with serving(pushed) as server:
        unannounced = migrate.update(pushed, retrained, keep=1)
        assert unannounced.removed_versions == ()
        assert "still reads its tables" in unannounced.notes[-1]
        assert_same(
            migrate.predict(pushed, requests(), url=server.http_url, model_version=1).outputs,
            answers(checkpoint, requests()),
        )
        assert migrate.update(pushed, checkpoint, keep=1, url=server.http_url).removed_versions == (1, 2)
        assert versions_in(cluster) == {3}
        assert_serves(pushed, checkpoint, server.http_url)

        cluster.everywhere("FLUSHALL")
        with pytest.raises(TritonError, match="not whole in Redis"):
            migrate.predict(pushed, requests(), url=server.http_url)
        with pytest.raises(migrate.CheckError, match="tables push"):
            serving(pushed)
        migrate.push_tables(pushed)
        assert_serves(pushed, checkpoint, server.http_url)


def test_a_push_serves_no_version_whose_dense_weights_are_anothers(cluster, pushed, retrained, nowhere):
    configure(pushed, address=nowhere, timeout_ms=100)
    refusal("update", pushed, retrained, status=1)
    configure(pushed, address=cluster.addresses, timeout_ms=5000)
    shutil.copy(pushed / "m/1/model.onnx", pushed / "m/2")
    assert "model.onnx is missing or has changed" in refusal("tables", "push", pushed, status=1)
    assert open_version(pushed).number == 1


def test_a_workflow_waits_with_its_weights_for_their_tables(cluster, repo, nowhere):
    convert_day_1(repo, redis=cluster.addresses)
    migrate.push_tables(repo)
    configure(repo, address=nowhere, timeout_ms=100)
    with pytest.raises(migrate.MachineError, match="stays in service"):
        update_to(2, repo)
    configure(repo, address=cluster.addresses, timeout_ms=5000)
    assert CLICKS.predicted(repo) == 1
    assert update_to(2, repo).served_version == CLICKS.predicted(repo) == 2


def test_a_repository_in_a_bucket_is_pushed_and_updated(cluster, bucket, checkpoint, retrained):
    result = convert(checkpoint, url := f"{bucket.url}/repo", backend="cpu", redis=cluster.addresses)
    assert result.next_commands[0].startswith(f"hps-migrate tables push {url} && hps-migrate sync {url}")
    assert migrate.push_tables(url).tables[0].sent_rows == 30
    assert migrate.update(url, retrained).pushed
    assert migrate.rollback(url).served_version == 1
    assert (verified := migrate.verify(url)).passed and "Redis Cluster" in str(verified)
