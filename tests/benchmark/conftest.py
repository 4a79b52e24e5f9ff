import pytest

import migrate
from tests.diagnosis.repositories import chain, python_model, tolerant_triton
from tests.support.cases import Case
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES
from tests.support.environment import shared

REFUSES_RANDOM = "(values != 0.5).any()"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Converted models of each kind, and some that were written by hand."""
    repo = tmp_path_factory.mktemp("bench") / "repo"
    migrate.convert(shared("cases", "legacy-repository", "repository"), repo, backend="cpu")
    migrate.convert(SAMPLE, repo, name="sample", backend="cpu", slot_sizes=SAMPLE_SLOT_SIZES, max_batch_size=64)
    Case("din").convert(repo, "--backend", "cpu", "--max-batch-size", "32", name="din")
    python_model(repo, "quick")
    python_model(repo, "slow", "", seconds=0.05)
    chain(repo, "flow", "quick", "slow")
    python_model(repo, "picky", refuses=REFUSES_RANDOM)
    python_model(
        repo, "narrow", "dynamic_batching { default_queue_policy { max_queue_size: 1 } }", rows=1, seconds=0.05
    )
    python_model(repo, "stuck", seconds=600)
    python_model(repo, "words", kind="STRING", dims="-1")
    return repo


@pytest.fixture(scope="session")
def old_name(models):
    return next(models.glob("*/adapter.json")).parent.name


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    with tolerant_triton(models, tmp_path_factory.mktemp("server")) as running:
        yield running
