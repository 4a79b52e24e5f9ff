"""A real Triton server on loopback."""

import importlib.util
import shutil

import migrate
from tests.support.environment import require


def require_triton():
    present = shutil.which("tritonserver") or importlib.util.find_spec("pytriton")
    require(present, "there is no Triton server: install the `triton` extra")


def serving(repository, timeout=120):
    """Use in a `with` block. The server has http_url, grpc_url and log."""
    require_triton()
    return migrate.serve(repository, http_port=0, grpc_port=0, metrics_port=0, timeout=timeout)
