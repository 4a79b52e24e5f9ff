"""Other people's ps.json and config.pbtxt files are read, or refused with their cause."""

import shutil

import pytest

from migrate.errors import InputError
from migrate.options import make_options
from migrate.sources.old_repository.contents import find_old_repository, read_old_model
from migrate.sources.old_repository.databases import carried_databases
from migrate.sources.old_repository.old_ps import read_old_ps
from migrate.sources.old_repository.settings import carried_options
from tests.support.environment import shared

# Each model's tables and batch limit, and how many Redis nodes there are.
PS_FILES = {
    "dlrm-ci-mixed-precision.json": ({"dlrm": (1, 1)}, 0),
    "dlrm-two-defaults-one-table.json": ({"dlrm": (1, 64)}, 0),
    "hps-trt-dlrm-int32.json": ({"dlrm": (1, 1024)}, 0),
    "hps-two-tables-int64.json": ({"multi_table_sparse_input": (2, 1024)}, 0),
    "movielens-per-slot-lists.json": ({"movielens_hugectr": (1, 64)}, 0),
    "two-models-minimal.json": ({"dcn": (1, None), "deepfm": (1, None)}, 0),
    "wdl-databases-kafka.json": ({"wdl": (2, 64)}, 0),
    "wdl-string-values-redis.json": ({"wdl": (2, 1024)}, 3),
    "wdl-trailing-comma-invalid.json": ({"wdl": (2, 1024)}, 0),
    "wdl-wrong-vecsize.json": ({"wdl": (2, 64)}, 0),
}
# The model's name, slots and key bits.
READ = {
    "legacy-dcn-v3.0.1.pbtxt": ("dcn", 26, 32),
    "legacy-deepfm-v3.0.1.pbtxt": ("deepfm", 26, 32),
    "legacy-dlrm.pbtxt": ("dlrm", 26, 64),
    "legacy-movielens-no-dense.pbtxt": ("movielens_hugectr", 3, 64),
    "legacy-wdl-few-parameters.pbtxt": ("wdl", 28, 64),
    "legacy-wdl-refresh.pbtxt": ("wdl", 27, 64),
}
REFUSED = {
    "hps-backend-wdl.pbtxt": "only looks up embeddings",
    "hps-tf-ensemble.pbtxt": "is an ensemble",
    "hps-trt-dlrm.pbtxt": "is for the tensorrt backend",
}


def repository_with(config, old):
    (old / "model").mkdir(parents=True)
    shutil.copyfile(shared("corpus", "configs", config), old / "model" / "config.pbtxt")
    return old


def test_no_file_is_passed_over():
    assert {path.name for path in shared("corpus", "ps").iterdir()} == set(PS_FILES)
    assert {path.name for path in shared("corpus", "configs").iterdir()} == {*READ, *REFUSED}


@pytest.mark.parametrize("name", PS_FILES)
@pytest.mark.parametrize("plugin", ["bundled", "merlin"])
def test_a_ps_file_is_read(name, plugin):
    ps = read_old_ps(shared("corpus", "ps", name))
    databases = carried_databases(ps, make_options(plugin=plugin))
    models = {model: (len(entry.sparse_files), entry.max_batch_size) for model, entry in ps.entries.items()}
    assert (models, len(databases.redis or ())) == PS_FILES[name]
    assert any("Kafka" in note for note in databases.notes) == ("kafka" in name)


@pytest.mark.parametrize("config", READ)
def test_an_old_config_is_read(config, old):
    ((name, place),) = find_old_repository(repository_with(config, old)).old.items()
    model = read_old_model(name, *place, None)
    options = carried_options(model, {}, [])
    assert (name, model.parameters.slots, options.key_bits) == READ[config]
    assert (options.max_batch_size, options.gpus, options.instances, options.gpu_cache) == (64, (0,), 1, 0.5)


@pytest.mark.parametrize("config", REFUSED)
def test_another_config_is_refused_with_its_cause(config, old):
    with pytest.raises(InputError, match=REFUSED[config]):
        find_old_repository(repository_with(config, old))
