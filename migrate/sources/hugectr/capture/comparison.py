"""Where a captured graph and a saved one differ in their numbers."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
from pydantic import ValidationError

from migrate.sources.hugectr.capture.outline import Outline, OutlineLayer, Tensor
from migrate.sources.hugectr.layers.base import Facts, LayerError


def disagreements(captured: dict[str, Any], saved: dict[str, Any]) -> list[str]:
    """One sentence for each difference. What graph_to_json omits counts only if it was added by hand."""
    outlines = []
    for side, graph in (("script's", captured), ("saved", saved)):
        try:
            outlines.append(Outline(graph))
        except (LayerError, LookupError, TypeError, ValueError, AttributeError) as error:
            return [f"The {side} graph can't be compared: {_cause(error)}."]
    return list(_differences(*outlines))


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError) and (first := error.errors()[0])["type"] == "missing":
        return f"the key {first['loc'][-1]!r} is missing"
    return f"the key {error} is missing" if isinstance(error, KeyError) else "a value has the wrong form"


def _differences(captured: Outline, saved: Outline) -> Iterator[str]:
    yield from _different_facts("Data", captured.data, saved.data)
    if saved.collections:
        counts = [{"count": len(outline.collections)} for outline in (captured, saved)]
        yield from _different_facts("EmbeddingCollections", *counts)
        for index, pair in enumerate(zip(captured.collections, saved.collections, strict=False)):
            yield from _different_facts(f"EmbeddingCollection {index}", *pair)

    for ours, theirs in zip_longest(captured.layers, saved.layers):
        if ours is None or theirs is None or ours.type != theirs.type:
            # The layers after this one no longer line up.
            yield f"The script has {_named(ours)} where the saved graph has {_named(theirs)}."
            return
        facts = [{"bottom": layer.bottoms} | layer.facts for layer in (ours, theirs)]
        yield from _different_facts(_named(ours), *facts)

    for tensor in captured.fan_outs | saved.fan_outs:
        # HugeCTR adds a missing automatic Slice itself. One written by hand may be there to drop columns.
        widths = [outline.fan_outs.get(tensor) for outline in (captured, saved)]
        if None not in widths or tensor in captured.fanned_out_by_hand | saved.fanned_out_by_hand:
            yield from _different_facts(f"The Slice that copies {tensor.name!r}", *({"width": w} for w in widths))


def _named(layer: OutlineLayer | None) -> str:
    return f"{layer.type} {layer.top!r}" if layer else "no more layers"


def _different_facts(place: str, captured: Facts, saved: Facts) -> Iterator[str]:
    for key, ours in captured.items():
        theirs = saved.get(key, ours)
        if np.float32(ours) != np.float32(theirs) if isinstance(ours, float) else ours != theirs:
            yield f"{place}: {key} is {_shown(ours)} in the script and {_shown(theirs)} in the saved graph."


def _shown(value: Any) -> str:
    if value is None:
        return "absent"
    if isinstance(value, float):
        return f"{value:.7g}"
    return json.dumps(value, default=lambda item: item.name if isinstance(item, Tensor) else repr(item))
