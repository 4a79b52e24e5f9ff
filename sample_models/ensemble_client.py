"""Starts Triton on the migrated sample ensemble, and sends it raw columns through an update and a rollback.

Run it with `make demo-serve`.
"""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import tritonclient.http as triton

import migrate

SAMPLE = Path(__file__).parent / "ensemble"
TYPES = {"user": "INT64", "item": "INT64", "site": "BYTES", "age": "INT32", "price": "FP32"}
TOLERANCE = 1e-5


def check_answers(url: str, day: int, when: str) -> None:
    """The request knows nothing of the migration."""
    inputs = [
        triton.InferInput(name, [len(column), 1], TYPES[name]).set_data_from_numpy(column.reshape(-1, 1))
        for name, column in np.load(SAMPLE / "request.npz").items()
    ]
    with closing(triton.InferenceServerClient(url.removeprefix("http://"))) as client:
        scores = client.infer("clicks_ens", inputs).as_numpy("OUTPUT0")
    error = np.abs(scores - np.load(SAMPLE / f"day{day}_expected.npz")["OUTPUT0"]).max()
    print(f"{when}, clicks_ens answers {scores[:3]}, within {error:.1e} of day {day}'s training run.")
    if not error <= TOLERANCE:
        sys.exit(f"That is over the tolerance of {TOLERANCE:g}.")


def main(repository: str) -> None:
    with migrate.serve(repository, http_port=0, grpc_port=0, metrics_port=0) as server:
        print(server, end="\n\n")
        check_answers(url := server.http_url, 1, "At first")
        migrate.update(repository, SAMPLE / "day2", data=SAMPLE / "day2_heldout.parquet", min_auc=0.8, url=url)
        check_answers(url, 2, "After the update")
        migrate.rollback(repository, url=url)
        check_answers(url, 1, "After the rollback")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except migrate.MigrateError as failure:
        sys.exit(f"Error: {failure}")
