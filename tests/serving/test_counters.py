"""The counters on a real Triton's /metrics."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest

import migrate
from migrate.triton.client import Connection, TritonError
from migrate.triton.config import read_config, write_config
from migrate.triton.flags import TritonFlags
from tests.serving.test_overflow import dcn, with_a_timestamp
from tests.support.cases import assert_same
from tests.support.checkpoints import write_checkpoint, write_table
from tests.support.converting import TABLE, convert, requests
from tests.support.ensembles import CLICKS, DAY, columns_in, convert_day_1, update_to
from tests.support.metrics import await_counters, counters
from tests.support.triton import started_with

pytestmark = pytest.mark.xdist_group("counters")
NO_CUSTOM_METRICS = """
import real_model
import triton_python_backend_utils as triton

class TritonPythonModel(real_model.TritonPythonModel):
    def initialize(self, args):
        del triton.MetricFamily
        super().initialize(args)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("counters")
    checkpoint, repo = write_checkpoint(root / "checkpoint", dcn()), root / "repo"
    write_table(checkpoint / TABLE, np.arange(1, 30), np.full((29, 4), 0.1))  # The warm-up's key 0 is unknown.
    convert_day_1(repo)
    convert(checkpoint, repo, backend="cpu", instances=2)
    config = read_config(repo / "m/config.pbtxt")
    config.dynamic_batching.max_queue_delay_microseconds = 20_000
    write_config(repo / "m/config.pbtxt", config)
    # Not through `serve`, whose own requests would count.
    with started_with(repo, *TritonFlags.of_user(()).words) as server:
        yield server


def send(server, seed):
    """Four keys that are stored, three that aren't, and two of padding. Every fifth request fails."""
    request = requests(3, seed) | {"keys": np.array([[1, 11, 21], [-1, 99, 22], [0, -1, -5]])}
    with closing(Connection(server.grpc_url)) as connection:
        if seed % 5:
            connection.infer("m", request, ["label"])
        else:
            with pytest.raises(TritonError, match="NaN"):
                connection.infer("m", with_a_timestamp(request), ["label"])


def test_answered_keys_count_once_across_batches_instances_and_reloads(server):
    with closing(Connection(server.http_url)) as connection, ThreadPoolExecutor(10) as pool:
        list(pool.map(send, [server] * 50, range(50)))
        assert connection.call("get_inference_statistics", "m")["model_stats"][0]["execution_count"] < 40

        # An instance that goes must leave the series to the one that stays, with what it had counted.
        config = read_config(path := server.repository / "m/config.pbtxt")
        config.instance_group[0].count = 1
        write_config(path, config)
        connection.call("load_model", "m")
        list(pool.map(send, [server] * 10, range(10)))
        await_counters(server, "m", {("hps_keys_total", "0"): 7 * 48, ("hps_unknown_keys_total", "0"): 3 * 48})


def test_each_columns_unseen_values_are_counted_for_the_day_that_answers(server):
    columns = columns_in(CLICKS.request)

    def right(day):
        totals = {}
        for name in "user", "item", "site":
            (file,) = DAY[day].glob(f"clicks_nvt/*/workflow/categories/unique.{name}.parquet")
            known = {each.encode() if isinstance(each, str) else each for each in pq.read_table(file)[name].to_pylist()}
            totals["hps_values_total", name] = columns[name].size
            totals["hps_unseen_values_total", name] = sum(each not in known for each in columns[name].flat)
        return totals

    assert right(1) != right(2)
    with closing(Connection(server.http_url)) as connection:
        assert CLICKS.of(connection.infer("clicks_ens", columns, ["OUTPUT0"])["OUTPUT0"]) == 1
        update_to(2, server.repository, name="clicks")
        for name in "clicks_direct", "clicks_nvt":
            connection.call("load_model", name)
        assert CLICKS.of(connection.infer("clicks_ens", columns, ["OUTPUT0"])["OUTPUT0"]) == 2
        await_counters(server, "clicks_nvt", right(2), 2)
        await_counters(server, "clicks_nvt", right(1), 1)


def test_a_triton_without_custom_metrics_still_serves(server):
    """The function is taken away from this Triton, which has it."""
    for source, name in ("m", "plain"), ("clicks_nvt", "plain_step"):
        folder = server.repository / name
        shutil.copytree(server.repository / source / "1", folder / "1")
        (folder / "1/model.py").rename(folder / "1/real_model.py")
        (folder / "1/model.py").write_text(NO_CUSTOM_METRICS)
        config = read_config(server.repository / source / "config.pbtxt")
        config.name, config.instance_group[0].count = name, 1
        config.ClearField("version_policy")
        write_config(folder / "config.pbtxt", config)
    with closing(Connection(server.http_url)) as connection:
        for name in "plain", "plain_step":
            connection.call("load_model", name)
            assert f"{name} version 1 exports no counters" in server.log.read_text()
            assert not counters(server, name)
        right = migrate.predict(server.repository, requests(), name="m").outputs
        assert_same(connection.infer("plain", requests(), ["label"]), right)
        assert connection.infer("plain_step", columns_in(CLICKS.request), ["CATCOLUMN"])["CATCOLUMN"].size
