"""--gpu-memory and --hot-keys, judged by the rows that ps.json tells the plugin to keep."""

import json
import shutil

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from migrate.repository.versions import open_version
from migrate.sources.old_repository.raw_request import Workflow
from tests.support.cases import cli
from tests.support.checkpoints import snapshot, write_table
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, TABLE, convert, refusal
from tests.support.environment import PROJECT
from tests.tables.redis.clusters import unused_address

OLD = PROJECT / "sample_models/legacy_repository"
HOT = [27, 14, 3]


def entry(repo):
    return json.loads((repo / "ps.json").read_text())["models"][-1]


def ranked(repo):
    return np.fromfile(repo / entry(repo)["hot_key_files"][0], "<i8").tolist()


def row_bytes(checkpoint):
    return (checkpoint / TABLE / "emb_vector").stat().st_size // 30


@pytest.fixture
def sample(tmp_path):
    """Asks for 27 most, then 14, then 3, and for keys that aren't stored."""
    keys = np.tile([[3, 14, 27], [99, 14, 27], [-1, 99, 27]], (20, 1))
    np.savez(tmp_path / "sample.npz", keys=keys)
    return tmp_path / "sample.npz"


def test_half_the_rows_answer_95_percent_of_a_power_law(checkpoint, repo, tmp_path):
    rows, rng = 200_000, np.random.default_rng(0)
    by_rank = rng.integers(0, 2**63, rows)
    stored, each = rng.permutation(by_rank), row_bytes(checkpoint)
    write_table(checkpoint / TABLE, stored, np.full((rows, each // 4), 0.1))
    weights = np.arange(1, rows + 1) ** -1.05
    asked, later = rng.choice(by_rank, (2, 2_000_000, 3), p=weights / weights.sum())
    np.savez(tmp_path / "sample.npz", keys=asked)

    budget = 20 * rows + rows // 2 * each
    placement = convert(checkpoint, repo, gpu_memory=budget, hot_keys=tmp_path / "sample.npz").models[0].placement
    assert (entry(repo)["gpu_rows_per_table"], placement.gpu_bytes) == ([rows // 2], budget)
    hit_rate = np.isin(later[:300_000], ranked(repo)[: rows // 2]).mean()
    assert min(hit_rate, placement.hit_rate) >= 0.95
    assert placement.hit_rate == pytest.approx(hit_rate, abs=0.002)


def test_the_hit_rate_is_not_measured_on_the_requests_that_rank(checkpoint, repo, tmp_path):
    rows, each = 3000, row_bytes(checkpoint)
    write_table(checkpoint / TABLE, np.arange(rows), np.full((rows, each // 4), 0.1))
    np.savez(tmp_path / "once.npz", keys=np.arange(2700, 3000).reshape(-1, 3))
    result = convert(checkpoint, repo, gpu_cache=0.5, hot_keys=tmp_path / "once.npz")
    assert result.models[0].placement.hit_rate == 0
    assert "sample is small" in str(result)
    assert (len(ranked(repo)), entry(repo)["gpucacheper"]) == (300, 0.5)


def test_the_command_ranks_stored_keys_and_changes_no_answer(checkpoint, repo, sample):
    budget = 120 + 3 * row_bytes(checkpoint)
    result = cli("convert", checkpoint, "-o", repo, "--backend", "cpu", "--gpu-memory", budget, "--hot-keys", sample)
    assert "Hit rate: 100.0% of 12 lookups" in result.output
    assert (ranked(repo), entry(repo)["gpu_rows_per_table"], entry(repo)["gpucacheper"]) == (HOT, [3], 0.1)
    assert open_version(repo).manifest.format_version == 2
    assert migrate.verify(repo).passed


def test_parquet_ids_get_their_offsets(repo, tmp_path):
    heldout = SAMPLE / "heldout"
    convert(SAMPLE, repo, slot_sizes=SAMPLE_SLOT_SIZES, gpu_memory="200kB", hot_keys=heldout)
    with np.load(heldout / "inputs.npz") as inputs:
        (keys,) = (array for array in inputs.values() if array.dtype.kind in "iu")
    counts = dict(zip(*np.unique(keys, return_counts=True), strict=True))
    found = [counts[key] for key in ranked(repo)]
    assert found == sorted(found, reverse=True)
    assert found[0] == max(counts.values())


def test_parquet_needs_only_key_columns(checkpoint, retrained, repo, tmp_path):
    pq.write_table(pa.table({"a": [3, 99, 99], "b": [14, 14, 99], "c": [27] * 3}), data := tmp_path / "log.parquet")
    assert "--key-columns" in refusal("convert", checkpoint, "-o", repo, "--hot-keys", data)
    convert(checkpoint, repo, backend="cpu", hot_keys=data, key_columns=["a", "b", "c"])
    assert ranked(repo) == HOT
    migrate.update(repo, retrained, hot_keys=data, key_columns=["b", "b", "b"])
    assert ranked(repo) == [14]


def test_an_update_keeps_the_budget_and_the_keys_that_remain(checkpoint, retrained, repo, sample):
    each = row_bytes(checkpoint)
    convert(checkpoint, repo, backend="cpu", gpu_memory=120 + 3 * each, hot_keys=sample)
    assert not migrate.update(repo, checkpoint).changed
    write_table(retrained / TABLE, [*range(14), *range(15, 30)], np.full((29, each // 4), 0.1))
    assert "hold 66.7% of their lookups" in str(migrate.update(repo, retrained, keep=1))
    assert (ranked(repo), entry(repo)["gpu_rows_per_table"]) == ([27, 3], [3])
    assert migrate.update(repo, retrained, gpu_memory=120 + 7 * each).served_version == 3
    assert (ranked(repo), entry(repo)["gpu_rows_per_table"]) == ([27, 3], [7])


def test_an_update_ranks_the_served_checkpoint_and_replaces_a_share(checkpoint, repo, sample):
    convert(checkpoint, repo, backend="cpu", gpu_cache=0.5)
    assert migrate.update(repo, checkpoint, hot_keys=sample, gpu_memory="1MB").served_version == 2
    assert (ranked(repo), entry(repo)["gpu_rows_per_table"]) == (HOT, [30])
    assert not migrate.update(repo, checkpoint, hot_keys=sample, gpu_memory="1MB").changed


def test_damaged_hot_keys_fail_verify_and_are_not_carried(checkpoint, retrained, repo, sample):
    convert(checkpoint, repo, backend="cpu", hot_keys=sample)
    (repo / "m/1/hot_keys/0").write_bytes(b"short")
    assert not migrate.verify(repo).passed
    assert "were dropped" in str(migrate.update(repo, retrained))
    assert "hot_key_files" not in entry(repo)


@pytest.mark.parametrize("options", [{"tables": "reference"}, {"rows": "int8"}])
def test_other_stores_are_ranked_alike(options, checkpoint, repo, sample):
    before = snapshot(checkpoint)
    convert(checkpoint, repo, hot_keys=sample, **options)
    assert (ranked(repo), snapshot(checkpoint)) == (HOT, before)


def test_an_onnx_models_small_table_is_whole_and_its_hashed_ids_are_ranked(repo, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        scorer (int64[B, 1] user, int64[B, 1] day) => (float[B, 1, 4] score) <int64 buckets = {1000}> {
            bucket = Mod(user, buckets)
            of_user = Gather(users, bucket)
            of_day = Gather(days, day)
            score = Add(of_user, of_day)
        }""")
    for name, rows in ("users", 1000), ("days", 3):
        vectors = np.random.default_rng(0).random((rows, 4), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(vectors, name))
    onnx.save(model, source := tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", user=[[5900], [900], [7]], day=[[0]] * 3)
    result = convert(source, repo, min_table_size=1, gpu_memory=4 * 1003 + 16 * 13, hot_keys=tmp_path / "sample.npz")
    assert (entry(repo)["gpu_rows_per_table"], ranked(repo)) == ([10, 3], [900, 7])
    assert "too few requests" in str(result)


def test_redis_and_merlin_have_no_index_on_the_gpu(checkpoint, repo, sample, tmp_path):
    each = row_bytes(checkpoint)
    with unused_address() as address:
        convert(checkpoint, repo, redis=address, gpu_memory=2 * each, hot_keys=sample)
    assert (ranked(repo), entry(repo)["gpu_rows_per_table"]) == (HOT, [2])
    convert(checkpoint, merlin := tmp_path / "merlin", plugin="merlin", gpu_memory=15 * (each + 16))
    assert (entry(merlin)["gpucacheper"], "gpu_rows_per_table" in entry(merlin)) == (0.5, False)


def test_a_migration_asks_for_hot_keys_and_takes_old_requests(repo, tmp_path):
    assert "cache adapted to the traffic" in str(migrate.convert(OLD, repo, engine="skip", gpu_cache=0.5))
    shutil.rmtree(repo)
    keys = np.fromfile(next(OLD.glob("dlrm/1/*/key")), "<i8")[:26]
    (folder := tmp_path / "requests").mkdir()
    for number in range(10):
        np.savez(folder / f"{number}.npz", DES=np.zeros(13), CATCOLUMN=keys, ROWINDEX=np.arange(27))
    result = migrate.convert(OLD, repo, engine="skip", gpu_memory="200kB", hot_keys=folder)
    assert "cache adapted" not in str(result)
    assert (set(ranked(repo)), result.models[0].placement.held_out_lookups) == (set(keys), 26)


def test_raw_columns_go_through_the_workflow_and_refitted_ids_drop_the_ranking(repo):
    days = PROJECT / "sample_models/ensemble"
    migrate.convert(days / "day1", repo, backend="cpu", gpu_cache=0.5, hot_keys=days / "day1_heldout.parquet")
    assert 0 < len(ranked(repo)) <= 51 + 26 + 7
    assert "since the ids were fitted anew" in str(migrate.update(repo, days / "day2"))
    assert "hot_key_files" not in entry(repo)

    migrate.update(repo, days / "day2", hot_keys=days / "request.npz")
    with np.load(days / "request.npz") as request:
        ids = Workflow.of(open_version(repo)).transform(request)
    assert set(ranked(repo)) <= set(ids["CATCOLUMN"].ravel())
    np.savez(repo.parent / "old.npz", **ids)
    assert not migrate.update(repo, days / "day2", hot_keys=repo.parent / "old.npz").changed


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--gpu-memory lots", "such as 4kB or 40GB"),
        ("--gpu-memory 10", "indexes are always on the GPU, and take 120 bytes"),
        ("--gpu-memory 1GB --gpu-cache 0.5", "give one of them"),
        ("--gpu-memory 1GB --lookup embedded", "--gpu-memory can't apply"),
        ("--hot-keys sample.npz --lookup embedded", "--hot-keys can't apply"),
        ("--hot-keys sample.npz --plugin merlin", "fills its own cache"),
        ("--hot-keys absent", "--hot-keys"),
        ("--hot-keys unknown.npz", "hold none of the keys"),
        ("--hot-keys misnamed.npz", "lack 'keys'"),
        ("--hot-keys narrow.npz", "expected [rows, 3]"),
        ("--hot-keys empty.npz", "has shape [0, 3]"),
        ("--key-columns a", "needs --hot-keys"),
    ],
)
def test_refusals_write_nothing(words, complaint, checkpoint, repo, sample, monkeypatch):
    monkeypatch.chdir(sample.parent)
    np.savez("unknown.npz", keys=np.full((5, 3), 99))
    np.savez("misnamed.npz", ids=np.ones((5, 3), int))
    np.savez("narrow.npz", keys=np.ones((5, 2), int))
    np.savez("empty.npz", keys=np.ones((0, 3), int))
    before = snapshot(sample.parent)
    assert complaint in refusal("convert", checkpoint, "-o", repo, *words.split())
    assert snapshot(sample.parent) == before
