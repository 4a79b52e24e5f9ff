"""Decides which rows of a staged version go to the GPU, and records that in its manifest and ps.json."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from migrate.common.checksums import checksum
from migrate.common.notes import Notes, about, routine
from migrate.common.reports import Block, Grid, Report, noted
from migrate.common.schema import Schema
from migrate.common.text import listing, size
from migrate.errors import InputError
from migrate.options import Options
from migrate.repository.manifest import hot_key_files
from migrate.repository.ps_config import write_staged_entry
from migrate.repository.versions import Version
from migrate.sources.base import SourceModel
from migrate.tables.gpu_budget import Footprint, divide, equal_shares, footprints, room_for_vectors
from migrate.tables.key_counts import KeyCounter, Ranking, read_ranked, write_levels
from migrate.tables.table import open_folder
from migrate.verification.traffic import Traffic

_FEW_LOOKUPS_A_ROW = 2


class PlacedTable(Schema):
    rows: int
    gpu_rows: int
    gpu_bytes: int
    """With the index."""
    hit_rate: float | None


class Placement(Report):
    tables: tuple[PlacedTable, ...]
    gpu_bytes: int
    hit_rate: float | None
    """The share of held-out lookups of stored keys that the GPU's rows answer. None without --hot-keys."""
    held_out_lookups: int
    notes: Notes

    def blocks(self) -> Iterator[Block]:
        yield Grid(
            ("table", "rows", "on the GPU", "GPU memory", "hit rate"),
            [
                (
                    n,
                    f"{t.rows:,}",
                    f"{t.gpu_rows:,}",
                    size(t.gpu_bytes),
                    "-" if t.hit_rate is None else f"{t.hit_rate:.1%}",
                )
                for n, t in enumerate(self.tables)
            ],
        )
        total = f"The tables take {size(self.gpu_bytes)} on each GPU."
        if self.hit_rate is not None:
            total += f" Hit rate: {self.hit_rate:.1%} of {self.held_out_lookups:,} lookups in held-out requests."
        yield total
        yield from noted(self.notes)


@dataclass(frozen=True)
class HotKeys:
    """Where a new version's ranking comes from: sample requests, or else the version before it."""

    traffic: Traffic | None = None
    earlier: Version | None = None

    def check(self, model: SourceModel) -> None:
        """Before the tables are copied."""
        options = model.options
        if self.traffic and options.target.embeds_tables:
            raise InputError("--lookup embedded keeps whole tables inside the model, so --hot-keys can't apply.")
        if self.traffic and options.target.writes_for_hps:
            raise InputError("Merlin's plugin fills its own cache as requests come, so --hot-keys can't apply.")
        if self.traffic and not model.tables:
            raise InputError("The model has no tables, so --hot-keys can't apply.")
        if options.gpu_memory is not None:
            ranked = bool(self.traffic or (self.earlier and self.earlier.manifest.has_hot_keys))
            room_for_vectors(footprints(model.tables, options, ranked=ranked), options.gpu_memory)

    def migration_notes(self, models: Mapping[str, Options]) -> list[str]:
        """HPS's cache followed the traffic, and the rows that our plugin keeps on the GPU don't."""
        if len(models) > 1 and (self.traffic or any(options.gpu_memory is not None for options in models.values())):
            raise InputError(
                f"--gpu-memory and --hot-keys are about one model, and the repository has several: {listing(models)}. "
                "Migrate them one at a time, with --name and the same output."
            )
        advice = (
            "The old GPU cache adapted to the traffic, and the new one holds fixed rows. For speed, let it hold the "
            "busiest: give convert or update sample requests with --hot-keys, and a budget with --gpu-memory."
        )
        return [
            about(name, advice if options.target.has_engine else routine(advice))
            for name, options in models.items()
            if (0 < options.gpu_cache < 1 or options.gpu_memory) and not (self.traffic or options.target.writes_for_hps)
        ]


def place(version: Version, model: SourceModel, hot_keys: HotKeys) -> Placement | None:
    """None where neither a budget nor a ranking has a say."""
    options, notes = model.options, list[str]()
    if not version.needs_ps_entry:
        return None
    rankings = _rank(version, hot_keys, notes)
    if options.gpu_memory is None and not (rankings or notes):
        return None

    tables = footprints(model.tables, options)
    if options.gpu_memory is None:
        rows = [round(options.gpu_cache * table.rows) for table in tables]
    elif options.target.writes_for_hps:
        rows = equal_shares(tables, options.gpu_memory)
    else:
        rows = divide(tables, options.gpu_memory)
    is_split = any(count < table.rows for count, table in zip(rows, tables, strict=True))
    if rankings and is_split:
        tables = footprints(model.tables, options, ranked=True)
        rows = rows if options.gpu_memory is None else divide(tables, options.gpu_memory, rankings)
    _record(version, None if options.gpu_memory is None else rows, len(rankings))

    if not version.target.has_engine:
        notes.append("--backend cpu uses no GPU. This is the placement that the plugin would use.")
    if hot_keys.traffic and not any(ranking.held_out_lookups for ranking in rankings):
        notes.append("There is no hit rate, since too few requests were given to hold a tenth of them out.")
    if hot_keys.traffic and not is_split:
        notes.append(
            routine("All rows are on the GPU, so the ranking matters only once an update gives less --gpu-memory.")
        )
    elif hot_keys.traffic and sum(each.lookups for each in rankings) < _FEW_LOOKUPS_A_ROW * sum(rows):
        notes.append("The sample is small for this many rows. More requests would probably raise the hit rate.")
    elif is_split and not rankings and not (options.redis or options.target.writes_for_hps):
        notes.append("A table that doesn't fit has its first rows on the GPU. --hot-keys puts the busiest there.")
    return _report(tables, rows, rankings, notes)


def _rank(version: Version, hot_keys: HotKeys, notes: list[str]) -> list[Ranking]:
    manifest, earlier = version.manifest, hot_keys.earlier
    if manifest.problems:
        return []
    if not hot_keys.traffic:
        if not (earlier and earlier.manifest.has_hot_keys):
            return []
        if reason := _unusable(earlier, version):
            notes.append(f"The hot keys of {earlier} were dropped, since {reason}. Give --hot-keys again.")
            return []

    # Beside the stage, on the disk that has room for tables. TMPDIR is often memory.
    with tempfile.TemporaryDirectory(dir=version.repository.parent) as scratch:
        counters = [
            KeyCounter(
                open_folder(version.folder / table.folder, table.width, manifest.options.row_format),
                Path(scratch, str(n)),
            )
            for n, table in enumerate(manifest.tables)
        ]
        counted = 0
        if hot_keys.traffic:
            for number, keys, held_out in hot_keys.traffic.lookups(version, (earlier or version).repository, notes):
                counters[number].add(keys, held_out=held_out)
        elif earlier:
            for number, counter in enumerate(counters):
                for keys, counts in read_ranked(*(earlier.folder / name for name in hot_key_files(number))):
                    counter.add(keys, counts)
                    counted += int(counts.sum())
        rankings = [_write_ranking(version, number, counter) for number, counter in enumerate(counters)]

    found = sum(ranking.lookups for ranking in rankings)
    if hot_keys.traffic and not found:
        raise InputError(
            f"The tables hold none of the keys in --hot-keys {hot_keys.traffic.path}. Give requests as clients send "
            "them, and check --slot-sizes."
        )
    if not hot_keys.traffic:
        notes.append(
            f"Kept the hot keys of {earlier}. The new tables hold {found / max(1, counted):.1%} of their lookups. "
            "If ids were renumbered or traffic has moved, give --hot-keys again."
        )
    return rankings


def _unusable(earlier: Version, version: Version) -> str | None:
    old, new = earlier.manifest, version.manifest
    refitted = old.workflow and new.workflow and old.workflow.fingerprint != new.workflow.fingerprint
    if refitted or [slot.offset for slot in old.slots] != [slot.offset for slot in new.slots]:
        return "the ids were fitted anew"
    if len(old.tables) != len(new.tables):
        return "the model has other tables now"
    for name in (name for number in range(len(old.tables)) for name in hot_key_files(number)):
        if not (path := earlier.folder / name).is_file() or checksum(path) != old.checksums.get(name):
            return f"{path} is missing or has changed"
    return None


def _write_ranking(version: Version, number: int, counter: KeyCounter) -> Ranking:
    keys_path, levels_path = (version.folder / name for name in hot_key_files(number))
    keys_path.parent.mkdir(exist_ok=True)
    write_levels(levels_path, ranking := counter.rank(keys_path))
    return ranking


def _record(version: Version, rows: list[int] | None, ranked_tables: int) -> None:
    manifest = version.manifest
    added = {name: checksum(version.folder / name) for n in range(ranked_tables) for name in hot_key_files(n)}
    tables = (table.model_copy(update={"gpu_rows": rows and rows[n]}) for n, table in enumerate(manifest.tables))
    version.amend(tables=tuple(tables), checksums=manifest.checksums | added)
    write_staged_entry(version)


def _report(tables: Sequence[Footprint], rows: list[int], rankings: list[Ranking], notes: list[str]) -> Placement:
    hits = [ranking.held_out_hits(count) for ranking, count in zip(rankings, rows, strict=False)] or [0] * len(rows)
    lookups = [ranking.held_out_lookups for ranking in rankings] or [0] * len(rows)
    placed = tuple(
        PlacedTable(
            rows=table.rows,
            gpu_rows=count,
            gpu_bytes=table.index_bytes + count * table.row_bytes,
            hit_rate=hit / asked if asked else None,
        )
        for table, count, hit, asked in zip(tables, rows, hits, lookups, strict=True)
    )
    return Placement(
        tables=placed,
        gpu_bytes=sum(table.gpu_bytes for table in placed),
        hit_rate=sum(hits) / sum(lookups) if any(lookups) else None,
        held_out_lookups=sum(lookups),
        notes=tuple(notes),
    )
