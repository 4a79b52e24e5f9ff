"""Writes traffic as if recorded from the sample old repository: FOLDER/requests/*.npz and FOLDER/replies/*.npz.

No `hugectr` backend has run. The replies are the training script's predictions, but for a few rows in which one key is
taken as unknown, as on a cache miss. The migrated repository computes those.

    python sample_models/record_traffic.py NEW_REPO FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import migrate

HELD_OUT = Path(__file__).parent / "dlrm" / "heldout"
SAMPLES, MISSES, UNKNOWN_KEY = 64, 9, 10**9


def main(repository: str, folder: Path) -> None:
    inputs, scores = np.load(HELD_OUT / "inputs.npz"), np.load(HELD_OUT / "expected.npz")["label"][:, 0]
    dense, keys, rng = inputs["dense"], inputs["keys"], np.random.default_rng(0)
    rows = rng.choice(len(keys), MISSES, replace=False)
    missed = keys[rows].astype(np.int64)
    missed[np.arange(MISSES), rng.integers(0, keys.shape[1], MISSES)] = UNKNOWN_KEY
    scores[rows] = migrate.predict(repository, {"dense": dense[rows], "keys": missed}).outputs["label"][:, 0]

    for side in "requests", "replies":
        (folder / side).mkdir(parents=True, exist_ok=True)
    for number, start in enumerate(range(0, len(keys), SAMPLES)):
        own, name = slice(start, start + SAMPLES), f"{number:04}.npz"
        pointers = np.arange(keys[own].size + 1, dtype=np.int32)
        np.savez(folder / "requests" / name, DES=dense[own].ravel(), CATCOLUMN=keys[own].ravel(), ROWINDEX=pointers)
        np.savez(folder / "replies" / name, OUTPUT0=scores[own])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
