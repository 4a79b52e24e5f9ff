"""The request that the user gave with --input, for a model whose requests can't be sampled."""

from collections.abc import Mapping

import numpy as np

from migrate.common.arrays import NpzFile, Tensors, has_shape
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.sources.onnx.export import Export

REQUEST_FILE = "request.npz"
"""A version keeps it, for `verify` and `update`."""


def given_request(export: Export) -> Tensors | None:
    if (given := export.source.request) is None:
        return None
    arrays, request = given if isinstance(given, Mapping) else NpzFile(given), {}
    for name, declared in export.inputs.items():
        if name not in arrays:
            raise InputError(f"--input lacks {name!r}. It has: {listing(map(repr, arrays))}.")
        array, dims = np.asarray(arrays[name]), [n if isinstance(n, int) else -1 for n in declared.shape or ()]
        if not has_shape(array, dims):
            raise InputError(f"--input has {name!r} as {list(array.shape)}; expected {dims}, where -1 is any size.")
        is_float = declared.dtype.kind == "f"
        if array.dtype.kind not in ("fiub" if is_float else "iub") or not (
            is_float or (array.astype(declared.dtype) == array).all()
        ):
            raise InputError(f"--input has {name!r} as {array.dtype}, with values that aren't {declared.dtype}.")
        request[name] = np.ascontiguousarray(array, declared.dtype)
    return request
