"""`--help`, and `inspect` of the sample, beside starting Python."""

import sys
from pathlib import Path

from harness import COMMAND, describe, measure, typical

_SAMPLE = Path(__file__).parents[1] / "sample_models" / "dlrm"


def main() -> None:
    commands: dict[str, list[object]] = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "--help (target: under 0.3 s)": [*COMMAND, "--help"],
        "inspect (target: under 1 s)": [*COMMAND, "inspect", _SAMPLE],
    }
    for label, command in commands.items():
        describe(label, typical([measure(command) for _ in range(9)]))


if __name__ == "__main__":
    main()
