"""mpi4py as rank 0 sees it, when every other rank does the same as rank 0."""

import functools
import operator
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .inert import Inert, register


class Comm:
    rank = 0

    def __init__(self, size: int) -> None:
        self.size = size

    def Get_rank(self) -> int:
        return self.rank

    def Get_size(self) -> int:
        return self.size

    def Barrier(self) -> None:
        pass

    def Abort(self, errorcode: int = 0) -> None:
        raise SystemExit(errorcode or 1)

    def Dup(self) -> "Comm":
        return self

    def Split_type(self, split_type: Any, key: int = 0, info: Any = None) -> "Comm":
        """HugeCTR runs one process on each node."""
        return Comm(1)

    def Bcast(self, buf: Any, root: int = 0) -> None:
        pass

    def bcast(self, obj: Any, root: int = 0) -> Any:
        return obj

    def scatter(self, sendobj: Any, root: int = 0) -> Any:
        return sendobj[0]

    def gather(self, sendobj: Any, root: int = 0) -> list[Any]:
        return [sendobj] * self.size

    def reduce(self, sendobj: Any, op: Callable[[Any, Any], Any] = operator.add, root: int = 0) -> Any:
        return functools.reduce(op, self.gather(sendobj))

    barrier, Clone, allgather, allreduce = Barrier, Dup, gather, reduce


def install(nodes: int) -> None:
    register(ModuleType("mpi4py"), rc=Inert("mpi4py.rc"), __version__="3.1.4")
    answers = {
        "Init": None,
        "Init_thread": 3,
        "Query_thread": 3,
        "Finalize": None,
        "Is_initialized": True,
        "Is_finalized": False,
        "Is_thread_main": True,
        "Get_processor_name": "localhost",
    }
    levels = ("THREAD_SINGLE", "THREAD_FUNNELED", "THREAD_SERIALIZED", "THREAD_MULTIPLE")
    register(
        ModuleType("mpi4py.MPI"),
        **{name: _returning(answer) for name, answer in answers.items()},
        **{name: level for level, name in enumerate(levels)},
        Comm=Comm,
        Intracomm=Comm,
        COMM_WORLD=Comm(nodes),
        COMM_SELF=Comm(1),
        COMM_TYPE_SHARED=0,
        SUM=operator.add,
        PROD=operator.mul,
        MAX=max,
        MIN=min,
        Wtime=time.perf_counter,
    )


def _returning(answer: Any) -> Callable[..., Any]:
    return lambda *_args, **_kwargs: answer
