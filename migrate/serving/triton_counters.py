"""Counters on Triton's /metrics. Standalone models get a copy, so it runs on Python 3.8."""

from __future__ import annotations

import ctypes
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import triton_python_backend_utils as triton

_SECONDS_BETWEEN_SENDS = 1.0


class TritonCounters:
    """Each increment is a round trip to the server's process, so a thread sends them, and no request waits for one."""

    def __init__(
        self,
        args: Mapping[str, str],
        families: Mapping[str, str],
        label: str,
        values: Sequence[str],
        totals: Callable[[], Sequence[int]],
    ) -> None:
        """`families` has each counter's name and description. Each gets a series for each of the label's values.

        The thread calls `totals` for this instance's own, by value and then by family.
        """
        self._totals, self._sent, self._closing = totals, totals(), threading.Event()
        self._name = f"{args['model_name']} version {args['model_version']}"
        warmups = json.loads(args["model_config"]).get("model_warmup", ())
        self._warmups = sum(max(1, sample.get("count", 0)) for sample in warmups)
        self._series: list[Any] = []
        try:
            made = [
                _forever(triton.MetricFamily(name=name, description=text, kind=triton.MetricFamily.COUNTER))
                for name, text in families.items()
            ]
            labels = {"model": args["model_name"], "version": args["model_version"]}
            self._series = [_forever(each.Metric(labels={**labels, label: at})) for at, each in product(values, made)]
        except (AttributeError, triton.TritonModelException) as error:
            self._warn(error)
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def counts_next_batch(self) -> bool:
        """Ask once for each. An instance's first batches are Triton's warm-up, whose keys are made up."""
        self._warmups -= 1
        return self._warmups < 0 and bool(self._series)

    def close(self) -> None:
        self._closing.set()
        self._sender.join()

    def _keep_sending(self) -> None:
        is_last = False
        while self._series and not is_last:
            is_last, totals = self._closing.wait(_SECONDS_BETWEEN_SENDS), self._totals()
            try:
                for series, total, sent in zip(self._series, totals, self._sent):
                    if total > sent:
                        series.increment(total - sent)
            except triton.TritonModelException as error:
                self._series = []
                self._warn(error)
            self._sent = totals

    def _warn(self, error: Exception) -> None:
        message = f"{self._name} exports no counters, which need custom metrics (Triton 23.05 or later): {error}"
        (triton.Logger.log_warn if hasattr(triton, "Logger") else print)(message)


def _forever(metric: Any) -> Any:
    """Instances share a series, as do the old and new ones of a reload, and Triton frees it when any one lets go.

    The others would then write to freed memory. So none ever does, not even as Python exits.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(metric))
    return metric
