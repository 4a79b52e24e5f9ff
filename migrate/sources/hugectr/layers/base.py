"""What every layer provides, and the registry that finds one by HugeCTR's name for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

from pydantic import Field

from migrate.common.arrays import Array
from migrate.common.schema import OneOrMany, Schema

if TYPE_CHECKING:
    from migrate.graph.network import Network, Value

Shape = tuple[int, ...]
"""One sample's share of a tensor. The first entry counts rows per sample: (26, 8) is [26 x batch, 8]."""

Facts = dict[str, Any]

TensorName = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]
MANY = 10_000


class LayerError(Exception):
    """A layer doesn't fit its inputs. The caller adds which layer it is."""


class Layer(Schema):
    """A layer's entry in the graph. A subclass's docstring is its row in the support table."""

    type: str
    bottom: OneOrMany[TensorName]
    top: OneOrMany[TensorName]

    bottom_counts: ClassVar[Sequence[int]] = (1,)
    top_counts: ClassVar[Sequence[int]] = (1,)
    mixes_samples: ClassVar[bool] = False
    uses_statistics: ClassVar[bool] = False
    """Whether a running mean and variance from the ntp file follow its weights."""
    refusal: ClassVar[str | None] = None

    @property
    def data_bottoms(self) -> tuple[str, ...]:
        """The bottoms that carry data, as opposed to labels and buffers for the backward pass."""
        return self.bottom

    @property
    def data_tops(self) -> tuple[str, ...]:
        return self.top

    @property
    def facts(self) -> Facts:
        """The settings that decide its numbers, to compare two graphs by. One that isn't recorded is left out."""
        facts: Facts = {}
        for key, value in self.model_dump(exclude=set(Layer.model_fields)).items():
            facts |= value if isinstance(value, dict) else {key: value}
        return {key: value for key, value in facts.items() if value not in (None, ())}

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        """Raise LayerError if the inputs don't fit."""
        return shapes[:1]

    def weight_shapes(self, shapes: list[Shape]) -> list[tuple[int, ...]]:
        """The layer's tensors in the dense file, in order."""
        return []

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        """HugeCTR's evaluation, in float64."""
        raise NotImplementedError

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        raise NotImplementedError

    @classmethod
    def caveat(cls, uses: list[list[Shape]]) -> str | None:
        """A warning for the user, given the input shapes of every layer of this class in the graph."""
        return None

    def weights_caveat(self, weights: list[Array]) -> str | None:
        """A warning about this layer's own weights. The caller adds which layer it is."""
        return None


LAYERS: dict[str, type[Layer]] = {}
Registered = TypeVar("Registered", bound=type[Layer])


def register(*names: str) -> Callable[[Registered], Registered]:
    """Register a class under HugeCTR's name for it, then any older names."""

    def add(layer: Registered) -> Registered:
        for name in names:
            if LAYERS.setdefault(name, layer) is not layer:
                raise ValueError(f"{name} is registered twice")
        return layer

    return add


def show_shape(shape: Shape) -> str:
    rows = "B" if shape[0] == 1 else f"{shape[0]}B"
    return f"[{', '.join([rows, *map(str, shape[1:])])}]"


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise LayerError(problem)


def expect_rank(shapes: Sequence[Shape], *ranks: int) -> None:
    fits = len({len(shape) for shape in shapes}) == 1 and len(shapes[0]) in ranks
    expect(fits, f"it takes inputs of {' or '.join(map(str, ranks))} dimensions")
