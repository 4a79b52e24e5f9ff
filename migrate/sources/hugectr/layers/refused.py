"""Layers that can't be served faithfully, each with the reason."""

from typing import ClassVar

from migrate.sources.hugectr.layers.base import Layer, register


@register("GRU")
class GRU(Layer):
    refusal: ClassVar[str | None] = (
        "its weights are an opaque cuDNN block, and it reads a batch of one fixed size across samples"
    )


@register("Gather")
class Gather(Layer):
    refusal: ClassVar[str | None] = "it picks fixed rows of a batch, so one sample would get another's values"


@register("HybridSparseEmbedding")
class HybridSparseEmbedding(Layer):
    refusal: ClassVar[str | None] = "HugeCTR never writes this kind of table to disk"
