"""Starts Triton on the migrated sample repository, calls it as a client of the `hugectr` backend did, and stops it.

Run it with `make demo-serve`.
"""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.http as triton
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype

import migrate

HELD_OUT = Path(__file__).parent / "dlrm" / "heldout"
SAMPLES, TOLERANCE = 64, 1e-5


def old_request(address: str, dense: NDArray[Any], keys: NDArray[Any]) -> NDArray[Any]:
    """Nothing here knows of the migration."""
    arrays = {"DES": dense, "CATCOLUMN": keys, "ROWINDEX": np.arange(keys.size + 1, dtype=np.int32)}
    inputs = [
        triton.InferInput(name, [1, array.size], np_to_triton_dtype(array.dtype)) for name, array in arrays.items()
    ]
    for tensor, array in zip(inputs, arrays.values(), strict=True):
        tensor.set_data_from_numpy(array.reshape(1, -1))
    with closing(triton.InferenceServerClient(address)) as client:
        return np.asarray(client.infer("dlrm", inputs).as_numpy("OUTPUT0"))


def main(repository: str) -> None:
    inputs, expected = np.load(HELD_OUT / "inputs.npz"), np.load(HELD_OUT / "expected.npz")["label"][:SAMPLES, 0]
    with migrate.serve(repository, http_port=0, grpc_port=0, metrics_port=0) as server:
        print(server, end="\n\n")
        address = server.http_url.removeprefix("http://")
        scores = old_request(address, inputs["dense"][:SAMPLES], inputs["keys"][:SAMPLES])
    error = np.abs(scores - expected).max()
    print(f"Sent DES, CATCOLUMN and ROWINDEX for {SAMPLES} samples to dlrm. OUTPUT0 begins {scores[:4]}.")
    print(f"It differs from the training script's predictions by {error:.1e} at most. Triton has stopped.")
    if not error <= TOLERANCE:
        sys.exit(f"That is over the tolerance of {TOLERANCE:g}.")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except migrate.MigrateError as failure:
        sys.exit(f"Error: {failure}")
