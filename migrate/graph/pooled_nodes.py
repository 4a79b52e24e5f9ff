"""The HPS_POOLED node, which looks up and pools for many tables at once. It is never saved in a repository."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import onnx

from migrate.graph.wiring import attribute
from migrate.tables.pooling import Bag, Bags

POOLED_OP_TYPE = "HPS_POOLED"
_ABSENT = -1


@dataclass(frozen=True)
class PooledOutput:
    """[samples, places, width]"""

    name: str
    places: int
    width: int


@dataclass(frozen=True)
class PooledPart:
    """What one table adds to an output. Its tensors are those of a `Pooling`."""

    table_id: int
    output: PooledOutput
    bags: Bags
    keys: str
    weights: str | None
    divisors: str | None


@dataclass(frozen=True, eq=False)
class PooledCall:
    parts: Sequence[PooledPart]

    @property
    def inputs(self) -> list[str]:
        names = chain.from_iterable((part.keys, part.weights, part.divisors) for part in self.parts)
        return list(dict.fromkeys(filter(None, names)))

    @property
    def outputs(self) -> list[PooledOutput]:
        return list(dict.fromkeys(part.output for part in self.parts))

    @property
    def widths(self) -> dict[str, int]:
        """By the output's name."""
        return {output.name: output.width for output in self.outputs}

    def plan(self) -> list[int]:
        """The node's attribute of that name, which plugins/hps/pooling_plan.hpp describes."""
        inputs, outputs = self.inputs, self.outputs
        numbers = [len(outputs), *chain.from_iterable((each.places, each.width) for each in outputs), len(self.parts)]
        for part in self.parts:
            numbers += [part.table_id, outputs.index(part.output)]
            numbers += [inputs.index(name) if name else _ABSENT for name in (part.keys, part.weights, part.divisors)]
            numbers += [int(part.bags.mean), len(part.bags.items), *chain.from_iterable(part.bags.items)]
        return numbers


def pooled_calls(model: onnx.ModelProto) -> list[PooledCall]:
    return [PooledCall(list(_parts(node))) for node in model.graph.node if node.op_type == POOLED_OP_TYPE]


def _parts(node: onnx.NodeProto) -> Iterator[PooledPart]:
    plan, inputs = iter(attribute(node, "plan")), dict(enumerate(node.input))
    outputs = [PooledOutput(node.output[number], *islice(plan, 2)) for number in range(next(plan))]
    for _ in range(next(plan)):
        table_id, output, keys, weights, divisors, mean, count = islice(plan, 7)
        bags = Bags([Bag(*islice(plan, 4)) for _ in range(count)], bool(mean))
        yield PooledPart(table_id, outputs[output], bags, inputs[keys], inputs.get(weights), inputs.get(divisors))
