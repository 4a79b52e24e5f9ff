"""Load from tritonclient, with a thread and a connection for each request in flight."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np
from tritonclient.utils import np_to_triton_dtype

from migrate.benchmark.load import Plan, Timing, request_pool
from migrate.benchmark.workload import Workload
from migrate.common.arrays import Tensors
from migrate.errors import InputError, MachineError
from migrate.triton.client import Connection, TritonError

_ALIGNMENT = 64


class ClientLoad:
    name = "tritonclient"

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def run(self, workload: Workload, rows: int, concurrency: int) -> Timing:
        plan, pool = self._plan, request_pool(workload, rows)
        with ExitStack() as resources:
            connection = resources.enter_context(closing(Connection(plan.url, plan.timeout)))
            if plan.shared_memory == "system":
                requests = _in_shared_memory(connection, pool, resources)
            else:
                requests = [connection.encode(request) for request in pool]
            clients = _Clients(plan, workload.model.name, requests, concurrency)
            clients.run()
        p50, p99 = np.percentile(clients.latencies, [50, 99]) * 1000
        return Timing(sum(clients.rates), float(p50), float(p99))


class _Clients:
    def __init__(self, plan: Plan, model: str, requests: list[list[Any]], count: int) -> None:
        self.latencies: list[float] = []
        self.rates: list[float] = []
        self._plan, self._model, self._requests, self._count = plan, model, requests, count
        self._errors: list[TritonError] = []
        self._start, self._stop = threading.Barrier(count), threading.Event()

    def run(self) -> None:
        # Daemons, so that a connection that outlasts its own deadline can't keep the command from ending.
        threads = [threading.Thread(target=self._work, args=(n,), daemon=True) for n in range(self._count)]
        allowed = self._plan.seconds + 3 * self._plan.timeout
        deadline = time.monotonic() + allowed
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))
        except RuntimeError as error:
            raise MachineError(f"Could not start {self._count} client threads: {error}.") from error
        finally:
            self._stop.set()
            self._start.abort()
        if self._errors:
            raise self._errors[0]
        if len(self.rates) < self._count:
            raise MachineError(f"Triton at {self._plan.url} had not answered after {allowed:g} seconds.")

    def _work(self, number: int) -> None:
        turn = number * len(self._requests) // self._count
        try:
            # An HTTP connection belongs to the thread that made it.
            with closing(Connection(self._plan.url, self._plan.timeout)) as connection:

                def send(step: int) -> None:
                    connection.call("infer", self._model, self._requests[(turn + step) % len(self._requests)])

                send(0)
                self._start.wait()
                self._measure(send)
        except TritonError as error:
            self._errors.append(error)
            self._stop.set()
            self._start.abort()
        except threading.BrokenBarrierError:
            pass

    def _measure(self, send: Callable[[int], None]) -> None:
        times = [time.perf_counter()]
        while len(times) == 1 or (times[-1] - times[0] < self._plan.seconds and not self._stop.is_set()):
            send(len(times))
            times.append(time.perf_counter())
        self.latencies.extend(np.diff(times).tolist())
        self.rates.append((len(times) - 1) / (times[-1] - times[0]))


def _in_shared_memory(connection: Connection, pool: list[Tensors], resources: ExitStack) -> list[list[Any]]:
    """All the inputs go into one region. Answers still come over the connection."""
    from tritonclient.utils import shared_memory

    arrays = [array for request in pool for array in request.values()]
    if any(array.dtype.kind == "O" for array in arrays):
        raise InputError("Text inputs go through shared memory only with perf_analyzer.")
    name, total = f"hps_migrate_{uuid.uuid4().hex[:12]}", sum(array.nbytes + _ALIGNMENT for array in arrays)
    try:
        region = shared_memory.create_shared_memory_region(name, f"/{name}", total)
    except shared_memory.SharedMemoryException as error:
        raise MachineError(f"Could not create shared memory: {error}") from error
    resources.callback(shared_memory.destroy_shared_memory_region, region)
    try:
        connection.call("register_system_shared_memory", name, f"/{name}", total)
    except TritonError as error:
        raise TritonError(f"{error}\nThe server must share this machine's /dev/shm, and allow its use.") from error
    resources.callback(_unregister, connection, name)

    requests: list[list[Any]] = []
    offset = 0
    for request in pool:
        requests.append([])
        for key, array in request.items():
            tensor = connection.module.InferInput(key, list(array.shape), np_to_triton_dtype(array.dtype))
            if array.size:
                shared_memory.set_shared_memory_region(region, [np.ascontiguousarray(array)], offset)
                tensor.set_shared_memory(name, array.nbytes, offset)
            else:
                tensor.set_data_from_numpy(array)
            requests[-1].append(tensor)
            offset += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
    return requests


def _unregister(connection: Connection, name: str) -> None:
    with suppress(TritonError):
        connection.call("unregister_system_shared_memory", name)
