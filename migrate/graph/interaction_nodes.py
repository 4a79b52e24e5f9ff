"""The HPS_INTERACTION node, which the native store computes for the CPU runner. It is never saved."""

from dataclasses import dataclass

import onnx

from migrate.graph.wiring import attribute

INTERACTION_OP_TYPE = "HPS_INTERACTION"


@dataclass(frozen=True)
class InteractionCall:
    """[samples, E] and [samples, slots, E] to [samples, 1, width]."""

    dense: str
    vectors: str
    output: str
    width: int

    @property
    def inputs(self) -> list[str]:
        return [self.dense, self.vectors]

    @property
    def widths(self) -> dict[str, int]:
        """By the output's name."""
        return {self.output: self.width}


def interaction_calls(model: onnx.ModelProto) -> list[InteractionCall]:
    nodes = (node for node in model.graph.node if node.op_type == INTERACTION_OP_TYPE)
    return [InteractionCall(node.input[0], node.input[1], node.output[0], attribute(node, "width")) for node in nodes]
