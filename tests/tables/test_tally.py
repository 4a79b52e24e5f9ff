"""Keys and unknown keys are counted exactly, however a model looks them up."""

from contextlib import closing

import numpy as np
import pytest

from migrate.repository.versions import open_version
from migrate.runners.base import conforming
from migrate.runners.cpu import CpuRunner
from migrate.tables.host_table import HostTable
from migrate.tables.native_library import NATIVE_VARIABLE, native_library
from migrate.tables.pooling import ALL_COLUMNS, Bag, Bags, Pooling
from migrate.tables.store import open_store
from migrate.tables.tally import KeyTally
from tests.sources.onnx import models
from tests.support.cases import Case, assert_same
from tests.support.checkpoints import write_table


def counted(repository, request):
    """[tables, 2], which the native store and NumPy must agree on. Counting must change no answer."""
    version, found = open_version(repository), []
    inputs = conforming(request, version.manifest)
    for native in "1", "0":
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(NATIVE_VARIABLE, native)
            with closing(CpuRunner(version, open_store(version), threads=2)) as runner:
                right = runner.predict(inputs)
                runner.prepare_to_serve(counting=True)
                tally = KeyTally([0, 0] * len(version.manifest.tables), version.manifest.options.padding_key)
                assert_same(runner.predict(inputs, tally), right)
                found.append(np.reshape(tally.totals(), (-1, 2)).tolist())
    assert found[0] == found[1]
    return found[0]


def with_strays(case, repository, rows=150):
    """A request with padding and unknown keys in every slot, and what each table should count for it."""
    version, rng = open_version(repository), np.random.default_rng(0)
    manifest, padding = version.manifest, version.manifest.options.padding_key
    request = {name: array[rng.integers(0, len(array), rows)] for name, array in case.inputs.items()}
    for name in {slot.input for slot in manifest.slots}:
        ids, chance = np.where(request[name] == -1, padding, request[name]), rng.random(request[name].shape)
        request[name] = np.select([chance < 0.2, chance < 0.3, chance < 0.35], [padding, 10**9, -(10**9)], ids % 2**30)
    right = np.zeros((len(manifest.tables), 2), int)
    for slot in manifest.slots:
        ids = request[slot.input][:, slot.start : slot.start + slot.width]
        keys = ids[ids != padding] + slot.offset
        for table in slot.tables:
            stored = np.fromfile(version.folder / manifest.tables[table].folder / "key", "<i8")
            right[table] += len(keys), np.isin(keys, stored, invert=True).sum()
    assert (right[:, 1] > 0).all()
    return request, right.tolist()


@pytest.mark.parametrize(
    "words",
    [
        "dlrm",
        "dlrm-multihot-mean --padding-key -7",
        "din",
        "embedding-collection",
        "dlrm-slot-sizes --plugin merlin",
        "dlrm-slot-sizes --lookup embedded",
        "wdl --lookup embedded --rows int8",
    ],
)
def test_a_checkpoints_keys_are_counted_without_padding(words, repo):
    name, *options = words.split()
    Case(name).convert(repo, "--backend", "cpu", "--max-batch-size", 150, *options)
    request, right = with_strays(Case(name), repo)
    assert counted(repo, request) == right


@pytest.mark.parametrize(
    ("export", "options"),
    [("mean_script", {}), ("max_script", {}), ("max_script", {"lookup": "embedded"})],
    ids=str,
)
def test_what_fills_a_short_bag_is_no_key(export, options, repo):
    path, request, _ = models.exported(export)
    models.convert(path, repo, backend="cpu", max_bag_size=12, **options)
    keys = request["keys"].copy()
    keys[:2] = 10**6
    assert counted(repo, request | {"keys": keys}) == [[len(keys), 2]]


@pytest.mark.parametrize("bags", [[Bag(0, ALL_COLUMNS, 0)], [Bag(1, 3, 0), Bag(3, 2, 1), Bag(8, 1, 2)]], ids=str)
@pytest.mark.parametrize("stores_padding", [False, True])
def test_every_instruction_set_counts_alike_on_several_threads(
    bags, stores_padding, native_store, monkeypatch, tmp_path
):
    rng, stored = np.random.default_rng(0), [*range(0, 20, 2), *[-1] * stores_padding]
    folder = write_table(tmp_path / "table", stored, np.ones((len(stored), 4)))
    keys, weights, real = rng.integers(-2, 20, (3001, 9)), rng.integers(0, 3, (3001, 9)), rng.random((3001, 9)) < 0.7
    used = [column for bag in bags for column in range(bag.first, bag.first + (bag.size or 9))]
    for choice in "0", *native_library().instruction_sets:
        monkeypatch.setenv(NATIVE_VARIABLE, choice)
        for own_weights, own_real in (None, None), (weights, None), (None, real), (weights, real):
            tally, output = KeyTally([5, 3], -1), np.empty((3001, 3, 4), np.float32)
            counter = tally.counters[0]._replace(real=own_real)
            HostTable(folder, 4).pool(Pooling(Bags(bags), keys, output, own_weights, None, counter), threads=3)
            is_key = ((keys != -1) | stores_padding) & (own_real is None or real) & (own_weights is None or weights > 0)
            asked = keys[:, used][is_key[:, used]]
            assert tally.totals() == [5 + len(asked), 3 + np.isin(asked, stored, invert=True).sum()]
