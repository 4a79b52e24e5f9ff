"""The advice on memory, and the checks before a copy or a build. The driver's two figures are given."""

from types import SimpleNamespace

import pytest

import migrate
from migrate.deploy import engines, job, memory
from migrate.deploy.memory import GpuSize, memory_advice
from migrate.deploy.placement import HotKeys
from migrate.engine.toolkit import GpuMemory
from migrate.options import make_options
from migrate.repository.versions import open_version
from migrate.runners import gpu
from migrate.sources.base import Source
from migrate.sources.kinds import load_source
from migrate.tables.store import file_store
from migrate.tables.survey import Survey, SurveyedTable
from tests.support.cases import cli
from tests.support.checkpoints import snapshot
from tests.support.converting import TABLE, convert, refusal

GB = 10**9


def advice(rows, gpu_size, **options):
    table = SurveyedTable(SimpleNamespace(width=128), Survey(rows, 0, rows - 1, True, {}, 0, None))
    return memory_advice([table], make_options(**options), GB // 100, GB // 10, GpuSize(gpu_size, ""))


@pytest.fixture
def table_bytes(checkpoint):
    return (checkpoint / TABLE / "emb_vector").stat().st_size


@pytest.fixture
def set_gpu(monkeypatch, use_tools):
    return lambda total, free: monkeypatch.setattr(memory, "gpu_memory", lambda device: GpuMemory(total, free))


@pytest.mark.parametrize("gpu_size", [16 * GB, 40 * GB, 80 * GB, 141 * GB])
@pytest.mark.parametrize("rows", [10**5, 3 * 10**6, 188 * 10**6])
@pytest.mark.parametrize("instances", [1, 8])
def test_what_is_recommended_fits_the_gpu_twice(gpu_size, rows, instances):
    (chosen,) = (each for each in advice(rows, gpu_size, instances=instances)[0] if each.recommended)
    assert 2 * chosen.gpu_bytes <= 0.9 * gpu_size
    if chosen.gpu_memory:
        assert make_options(gpu_memory=chosen.flags.split()[-1]).gpu_memory == chosen.gpu_memory


def test_tables_that_fit_only_once_are_pointed_out():
    estimates, notes = advice(50 * 10**6, 40 * GB)
    assert estimates[-1].flags == "--lookup hps --gpu-memory 17GB"
    assert "fit once" in notes[-1]


def test_embedded_tables_count_once_for_each_instance(checkpoint, table_bytes):
    one, four = (migrate.inspect(checkpoint, instances=count, gpu_size="16GB").memory for count in (1, 4))
    assert four[0].gpu_bytes == 4 * one[0].gpu_bytes
    assert 4 * one[1].gpu_bytes - four[1].gpu_bytes == 3 * (table_bytes + 120)
    assert cli("inspect", checkpoint, "--gpu-size", "24GB", "--instances", 2).exit_code == 0
    assert "such as 40GB" in refusal("inspect", checkpoint, "--gpu-size", 40)


def test_tables_too_large_for_the_gpu_are_refused_before_a_copy(set_gpu, checkpoint, repo, table_bytes, monkeypatch):
    set_gpu(table_bytes // 2, table_bytes // 2)
    with monkeypatch.context() as patch:
        patch.setattr(job, "write_version", None)
        with pytest.raises(migrate.MachineError, match=r"in all\. .* --gpu-memory"):
            convert(checkpoint, repo, engine="required")
    assert "No engine was built. The tables need" in str(convert(checkpoint, repo, engine="auto"))
    before = snapshot(repo)
    assert "in all" in refusal("build", repo, status=1)
    assert snapshot(repo) == before
    assert migrate.update(repo, checkpoint, gpu_memory=table_bytes // 3).model.servable


def test_an_embedded_engine_needs_free_memory_and_a_copy_for_each_instance(
    set_gpu, checkpoint, repo, table_bytes, monkeypatch, tmp_path
):
    def complaint(**options):
        with pytest.raises(migrate.MachineError) as raised:
            convert(checkpoint, repo, engine="required", lookup="embedded", **options)
        return str(raised.value)

    set_gpu(2 * table_bytes, table_bytes // 2)
    assert "a copy for each instance" in complaint(instances=3)
    assert "Stop what is using it" in complaint()
    set_gpu(GB, GB)
    (tmp_path / "meminfo").write_text("MemTotal: 9 kB\nMemAvailable:    0 kB\n")
    monkeypatch.setattr(memory, "_MEMINFO", tmp_path / "meminfo")
    assert "of host memory" in complaint()


def test_a_live_update_needs_room_beside_the_served_version(set_gpu, checkpoint, repo, table_bytes, tmp_path):
    set_gpu(GB, table_bytes // 2)
    result = convert(checkpoint, repo, engine="required")
    assert result.models[0].servable
    assert "must be restarted" in str(result)
    live = job.Job(tmp_path / "stage", repo, None, "auto", None, HotKeys())
    live.is_live = live.is_live_here = True
    with pytest.raises(migrate.MachineError, match="leave out --url"):
        live.draft("m", 2, load_source(Source(checkpoint), make_options()))
    assert not (tmp_path / "stage").exists()


@pytest.mark.parametrize(
    ("bindings", "briefly", "limit", "on_demand"),
    [(True, True, 0, "1"), (None, False, 0, "1"), (True, False, 0, ""), (None, True, GB, "")],
)
def test_a_check_and_trtexec_load_no_large_table(bindings, briefly, limit, on_demand, checkpoint, repo, monkeypatch):
    convert(checkpoint, repo)
    monkeypatch.setattr(gpu, "_WORTH_LOADING_BYTES", limit)
    monkeypatch.setattr(gpu, "EngineRunner" if bindings else "TrtexecRunner", lambda *arguments: arguments[-1])
    toolkit, store = engines.Toolkit("10.3.0", bindings), file_store(open_version(repo))
    assert gpu.open_engine(toolkit, store, repo / "plan", None, briefly=briefly)["HPS_ROWS_ON_DEMAND"] == on_demand
