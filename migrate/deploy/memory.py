"""The memory that each way of serving a model takes, which to recommend, and whether this machine has it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from migrate.common.schema import Schema
from migrate.common.text import parse_size, size
from migrate.engine.toolkit import gpu_memory, gpu_size
from migrate.errors import InputError
from migrate.options import Options
from migrate.tables.gpu_budget import footprints
from migrate.tables.survey import SurveyedTable

if TYPE_CHECKING:
    from migrate.repository.versions import Version

_EMBEDDED_UP_TO = 2_000_000_000
_USUAL_GPU_BYTES = 40_000_000_000
_SMALLEST_GPU_BYTES = 1_000_000_000
_USABLE = 0.9
"""Of a GPU. CUDA's context and Triton's own pools take the rest."""
_MEMINFO = Path("/proc/meminfo")


class MemoryEstimate(Schema):
    """For one version, on one GPU with all its instances."""

    lookup: Literal["hps", "embedded"]
    gpu_cache: float
    gpu_bytes: int
    host_bytes: int
    """For `embedded`, while the engine is built."""
    recommended: bool
    gpu_memory: int | None = None
    """The --gpu-memory that gives about that share."""

    @property
    def flags(self) -> str:
        budget = "" if self.gpu_memory is None else f" --gpu-memory {_budget_text(self.gpu_memory)}"
        return f"--lookup {self.lookup}{budget}"


@dataclass(frozen=True)
class GpuSize:
    """That of the GPU which the advice is for."""

    bytes: int
    origin: str

    @classmethod
    def of(cls, given: int | str | None, device: int) -> "GpuSize":
        if given is not None:
            if (count := parse_size(given, "--gpu-size")) < _SMALLEST_GPU_BYTES:
                raise InputError(f"--gpu-size should be a GPU's whole memory, such as 40GB, not {size(count)}.")
            return cls(count, "")
        if own := gpu_size(device):
            return cls(own, ", as this machine has (see --gpu-size)")
        return cls(_USUAL_GPU_BYTES, " (give yours with --gpu-size)")


def memory_advice(
    tables: Sequence[SurveyedTable], options: Options, weights: int, activations: int, gpu: GpuSize
) -> tuple[tuple[MemoryEstimate, ...], list[str]]:
    """`weights` and `activations`, those of the largest batch, are in bytes.

    What is recommended fits twice, since Triton holds both versions during a live update.
    """
    prints, instances, room = footprints(tables, options), options.instances, int(_USABLE * gpu.bytes)
    vectors, index = sum(each.vector_bytes for each in prints), sum(each.index_bytes for each in prints)
    # Triton shares an engine between instances only if its shapes are fixed, which a batch's size never is.
    network, engine = weights + activations, weights + activations + vectors + 12 * sum(each.rows for each in prints)
    embeds = vectors <= _EMBEDDED_UP_TO and 2 * instances * engine <= room
    whole = instances * network + index + vectors
    estimates = [
        MemoryEstimate(
            lookup="embedded", gpu_cache=1, gpu_bytes=instances * engine, host_bytes=3 * engine, recommended=embeds
        ),
        MemoryEstimate(
            lookup="hps",
            gpu_cache=1,
            gpu_bytes=whole,
            host_bytes=weights + index,
            recommended=not embeds and 2 * whole <= room,
        ),
    ]
    if embeds:
        return tuple(estimates), []
    notes = [f"The advice is for a GPU of {size(gpu.bytes)}{gpu.origin}, with room for two versions in a live update."]
    if 2 * whole > room:
        budget = _round_down(room // 2 - instances * network)
        ranked_index = sum(each.index_bytes for each in footprints(tables, options, ranked=True))
        if vectors and budget > ranked_index:
            on_gpu = min(vectors, budget - ranked_index)
            estimates.append(
                MemoryEstimate(
                    lookup="hps",
                    gpu_cache=round(on_gpu / vectors, 3),
                    gpu_memory=budget,
                    gpu_bytes=instances * network + budget,
                    host_bytes=weights + ranked_index + vectors - on_gpu,
                    recommended=True,
                )
            )
            notes.append("Give --hot-keys with --gpu-memory, so that the GPU holds the busiest rows.")
        else:
            notes.append("Even the network and the indexes don't fit twice. Use --redis, or a larger GPU.")
        if whole <= room:
            notes.append("The whole tables fit once, which is enough if you restart Triton for each update.")
    return tuple(estimates), notes


@dataclass(frozen=True)
class MemoryNeed:
    """The least that a version's tables take on one GPU, so that only what surely can't work is refused."""

    options: Options
    gpu_bytes: int

    @classmethod
    def of_source(cls, tables: Sequence[SurveyedTable], options: Options) -> "MemoryNeed":
        prints = footprints(tables, options)
        vectors = sum(each.vector_bytes for each in prints)
        if options.target.embeds_tables:
            return cls(options, vectors)
        needed = sum(each.index_bytes for each in prints) + int(options.gpu_cache * vectors)
        return cls(options, needed if options.gpu_memory is None else min(needed, options.gpu_memory))

    @classmethod
    def of_version(cls, version: "Version") -> "MemoryNeed":
        """As ps.json has it, where the share may have been lowered since."""
        from migrate.repository.ps_binding import entry_for

        manifest, entry = version.manifest, entry_for(version) if version.needs_ps_entry else None
        return cls(
            manifest.options,
            sum(
                (entry.gpu_rows(n, table.rows) if entry else table.rows)
                * manifest.options.row_format.row_bytes(table.width)
                for n, table in enumerate(manifest.tables)
            ),
        )

    def obstacle(self) -> str | None:
        """Why this machine can't build the engine, or could never load it."""
        target, device = self.options.target, self.options.gpus[0]
        if (found := gpu_memory(device)) is None:
            return None
        if self._served_bytes > found.total:
            return (
                f"{self._statement}, and GPU {device} has {size(found.total)} in all. {self._remedy(found.total // 2)}"
            )
        if (target.embeds_tables or target.runs_hps) and self.gpu_bytes > found.free:
            return (
                f"Building this engine loads {size(self.gpu_bytes)} of tables, and GPU {device} has {size(found.free)} "
                "free. Stop what is using it, or build on another GPU of the same model."
            )
        if (
            target.embeds_tables
            and (available := _available_host_bytes()) is not None
            and 2 * self.gpu_bytes > available
        ):
            return (
                f"Building this engine takes about {size(3 * self.gpu_bytes)} of host memory, and {size(available)} "
                "is available. Convert with --lookup hps, whose engine holds no tables."
            )
        return None

    def crowding(self) -> str | None:
        """Why the version can't be loaded beside what is on the GPUs now."""
        for device in self.options.gpus:
            if (found := gpu_memory(device)) and self._served_bytes > found.free:
                return (
                    f"{self._statement}, and GPU {device} has {size(found.free)} free. A running Triton keeps the old "
                    f"version until the new one is loaded, so it must be restarted instead. {self._remedy(found.free)}"
                )
        return None

    @property
    def _served_bytes(self) -> int:
        return self.gpu_bytes * (self.options.instances if self.options.target.embeds_tables else 1)

    @property
    def _statement(self) -> str:
        copies = self.options.target.embeds_tables and self.options.instances > 1
        return f"The tables need {size(self._served_bytes)} on the GPU" + ", with a copy for each instance" * copies

    def _remedy(self, room: int) -> str:
        if self.options.target.embeds_tables:
            return "To need less, convert with --lookup hps."
        return f"To need less, give convert or update --gpu-memory {_budget_text(_round_down(int(_USABLE * room)))}."


def _round_down(count: int) -> int:
    """To two digits."""
    step = int(10 ** max(0, len(str(count)) - 2))
    return max(0, count // step * step)


def _budget_text(count: int) -> str:
    return f"{count / 1e9:g}GB" if count >= 10**9 else f"{count / 1e6:.6f}".rstrip("0").rstrip(".") + "MB"


def _available_host_bytes() -> int | None:
    with suppress(OSError):
        if found := re.search(r"^MemAvailable:\s*(\d+) kB", _MEMINFO.read_text(), re.MULTILINE):
            return 1024 * int(found[1])
    return None
