"""What the two load generators have in common."""

from dataclasses import dataclass
from typing import Literal, Protocol

from migrate.benchmark.workload import Workload
from migrate.common.arrays import Tensors

SharedMemory = Literal["none", "system", "cuda"]

_MOST_REQUESTS = 256
_MOST_BYTES = 16 << 20


@dataclass(frozen=True)
class Plan:
    """How each point of a sweep is measured."""

    url: str
    """With its scheme."""
    shared_memory: SharedMemory
    seconds: float
    timeout: float
    """How long a request may take."""


@dataclass(frozen=True)
class Timing:
    requests_per_second: float
    p50_ms: float
    p99_ms: float


class Generator(Protocol):
    name: str

    def run(self, workload: Workload, rows: int, concurrency: int) -> Timing:
        """Keep `concurrency` requests in flight. Raises MachineError if one fails, or takes too long."""


def request_pool(workload: Workload, rows: int) -> list[Tensors]:
    """Different requests, made beforehand so that making them isn't measured."""
    first = workload.request(rows)
    count = min(_MOST_REQUESTS, _MOST_BYTES // max(1, sum(array.nbytes for array in first.values())))
    return [first, *(workload.request(rows) for _ in range(count - 1))]
