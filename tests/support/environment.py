"""What the tests need from outside the project."""

import os
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("HPS_MIGRATE_SHARED", PROJECT.parent / "shared"))


def require(present, reason):
    """Skip where something is missing, except in CI, which must have it."""
    if present:
        return
    if os.environ.get("HPS_MIGRATE_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(*parts):
    require(SHARED.is_dir(), f"the acceptance cases and corpus are not at {SHARED}")
    return SHARED.joinpath(*parts)
