"""Runs a graph with ONNX Runtime, in stages: up to its lookups, and on from the vectors that a caller finds."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from migrate.common.arrays import Array, Tensors
from migrate.graph.lookup_sites import LookupSite
from migrate.graph.native_interaction import interact
from migrate.graph.plugin_nodes import OutsideCall, PluginCall, outside_calls, without_plugins
from migrate.graph.pooled_nodes import PooledCall, PooledPart
from migrate.graph.wiring import producers, upstream
from migrate.tables.native_library import native_library
from migrate.tables.pooling import Pooling
from migrate.tables.tally import KeyTally, TableTally

FindVectors = Callable[[PluginCall, Array, TableTally | None], Array]
Pool = Callable[[int, Pooling], None]
"""Takes a table's number."""


def cpu_session(
    model: onnx.ModelProto | Path, threads: int = 1, folder: Path | None = None, *, as_is: bool = False
) -> Any:
    """`folder` holds the external data. `as_is` turns off the optimizer, which would load any table that it folds."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.fsencode(folder))
    if as_is:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = str(model) if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, names: Sequence[str], available: Tensors) -> Tensors:
    results = session.run(list(names), {needed.name: available[needed.name] for needed in session.get_inputs()})
    # For an output that is also an input, ONNX Runtime 1.23 returns a view that doesn't keep the input alive.
    return {name: available.get(name, result) for name, result in zip(names, results, strict=True)}


class StagedGraph:
    """Computes `outputs`. A lookup whose keys depend on another's vectors, or on their shape, has a later stage."""

    def __init__(
        self,
        model: onnx.ModelProto,
        outputs: Sequence[str],
        threads: int = 1,
        folder: Path | None = None,
        sites: Iterable[LookupSite] = (),
    ) -> None:
        """Counting keys needs the graph's `sites`."""
        made_by, given = producers(model.graph), {each.name for each in model.graph.input}
        needed = upstream(made_by, outputs)
        calls = outside_calls(model)
        waiting = {call: upstream(made_by, call.inputs) for call in calls if not needed.isdisjoint(call.widths)}
        sites = [_as_fused(site, calls, needed) for site in sites if (site.found or site.keys) in needed]
        self._marked = {(site.table, site.keys): site for site in sites if site.marks and not site.found}
        embedded = [site for site in sites if site.found]
        self._stages: list[tuple[Any, list[str], list[OutsideCall], list[LookupSite]]] = []
        while waiting:
            unknown = {name for call in waiting for name in call.widths}
            if not (calls := [call for call, sources in waiting.items() if unknown.isdisjoint(sources)]):
                raise ValueError("a lookup's keys depend on its own vectors")
            inputs = [name for call in calls for name in call.inputs]
            computed = set().union(*(waiting[call] for call in calls))
            counted = [site for site in embedded if site.found in computed]
            embedded = [site for site in embedded if site not in counted]
            marked = [site for site in self._marked.values() if site.keys in inputs]
            keys = [name for name in dict.fromkeys([*inputs, *_tensors(*marked, *counted)]) if name not in given]
            given |= {name for call in calls for name in call.widths}
            session = cpu_session(without_plugins(model, keys), 1, folder) if keys else None
            self._stages.append((session, keys, calls, counted))
            waiting = {call: sources for call, sources in waiting.items() if call not in calls}
        self._library = native_library()
        self._outputs, self._counted_last = list(dict.fromkeys(outputs)), embedded
        self._last_names = list(dict.fromkeys([*outputs, *_tensors(*embedded)]))
        self._last = cpu_session(without_plugins(model, self._last_names), threads, folder)

    @property
    def pooled_values(self) -> int:
        """How many its fused lookups write for each sample."""
        calls = [call for _, _, calls, _ in self._stages for call in calls if isinstance(call, PooledCall)]
        return sum(output.places * output.width for call in calls for output in call.outputs)

    def run(
        self, inputs: Tensors, find_vectors: FindVectors, pool: Pool | None = None, tally: KeyTally | None = None
    ) -> Tensors:
        """Only a fused graph needs `pool`."""
        known = dict(inputs)
        for session, key_names, calls, counted in self._stages:
            keys = known | (run_session(session, key_names, known) if session else {})
            _count_embedded(counted, keys, tally)
            for call in calls:
                if isinstance(call, PluginCall):
                    counter = self._counter(tally, call, keys) if tally else None
                    known[call.vectors] = find_vectors(call, keys[call.keys], counter)
                elif isinstance(call, PooledCall):
                    assert pool is not None
                    known |= self._pooled(call, keys, pool, tally)
                else:
                    assert self._library is not None
                    known[call.output] = interact(self._library, call, keys)
        results = run_session(self._last, self._last_names, known)
        _count_embedded(self._counted_last, results, tally)
        return {name: results[name] for name in self._outputs}

    def _pooled(self, call: PooledCall, given: Tensors, pool: Pool, tally: KeyTally | None) -> Tensors:
        outputs: Tensors = {}
        for part in call.parts:
            keys, output = given[part.keys], part.output
            if output.name not in outputs:
                outputs[output.name] = np.empty((len(keys), output.places, output.width), np.float32)
            weights, divisors = (given[name] if name else None for name in (part.weights, part.divisors))
            counter = self._counter(tally, part, given) if tally else None
            pool(part.table_id, Pooling(part.bags, keys, outputs[output.name], weights, divisors, counter))
        return outputs

    def _counter(self, tally: KeyTally, lookup: PluginCall | PooledPart, known: Tensors) -> TableTally:
        counter, site = tally.counters[lookup.table_id], self._marked.get((lookup.table_id, lookup.keys))
        return counter._replace(real=site.real_keys(known)) if site else counter


def _as_fused(site: LookupSite, calls: list[OutsideCall], needed: set[str]) -> LookupSite:
    """Fusing makes weights of a mask."""
    parts = (part for call in calls if isinstance(call, PooledCall) for part in call.parts)
    weighted = any(part.weights for part in parts if (part.table_id, part.keys) == (site.table, site.keys))
    kept = (mark for mark in site.marks if mark.tensor in needed and not (weighted and mark.masks_vectors))
    return replace(site, marks=tuple(kept))


def _tensors(*sites: LookupSite) -> list[str]:
    return [name for site in sites for name in site.tensors]


def _count_embedded(sites: list[LookupSite], known: Tensors, tally: KeyTally | None) -> None:
    for site in sites:
        if tally and site.found:
            tally.counters[site.table]._replace(real=site.real_keys(known)).add(known[site.keys], known[site.found])
