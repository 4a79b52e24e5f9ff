"""Which hash a workflow was fitted with. No file says so outright, and only cuDF's can be served."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from migrate.common.text import listing
from migrate.options import WorkflowHash
from migrate.sources.old_repository.standalone import step_operations as do
from migrate.sources.old_repository.workflow.category_files import category_file, written_by_pandas
from migrate.sources.old_repository.workflow.graph import SavedWorkflow, release_of
from migrate.sources.old_repository.workflow.lineage import TracedColumn, ancestry
from migrate.sources.old_repository.workflow.program import Operand, Program
from migrate.sources.old_repository.workflow.refusals import NotCompilableError, NotServableError, known_form
from migrate.sources.old_repository.workflow.saved_values import integer, mapping, text

_FIRST_UNSIGNED = (22, 6)


@dataclass(frozen=True)
class CudfHash:
    signed: bool | None
    """None where cuDF's release is unknown."""

    def buckets(self, program: Program, operands: Sequence[Operand], count: int) -> str:
        if not 0 < count < 2**31:
            raise NotCompilableError(f"a column is hashed into {count} buckets")
        if self.signed is None and count & (count - 1):
            raise NotServableError(
                "Its workflow doesn't say which release of cuDF hashed its values, and the buckets changed in 22.06. "
                "Pass --workflow-hash cudf-signed for cuDF up to 22.04, or cudf-unsigned for a later one."
            )
        dtypes, names = [operand.dtype for operand in operands], [operand.name for operand in operands]
        return program.add(do.hash_bucket, *names, dtypes=dtypes, signed=bool(self.signed), buckets=count)


def storage_name(column: TracedColumn) -> str:
    """The name under which a Categorify keeps the column's file. Columns that are encoded jointly share one."""
    assert column.node
    settings = column.node.settings
    return text(settings["storage_name"].get(column.name, column.name)) if _is_joint(column) else column.name


def _is_joint(column: TracedColumn) -> bool:
    return column.node is not None and column.node.settings["encode_type"] == "joint"


def category_buckets(column: TracedColumn) -> int:
    """0 where Categorify doesn't hash. One number for all columns misses those that are encoded jointly."""
    assert column.node
    buckets, storage = column.node.settings.get("num_buckets"), storage_name(column)
    if isinstance(buckets, dict):
        return integer(buckets.get(column.name) or buckets[storage]) if storage in buckets else 0
    return integer(buckets) if buckets and storage in column.node.outputs else 0


def hashed_columns(columns: Iterable[TracedColumn]) -> list[TracedColumn]:
    hashed = []
    for column in ancestry(columns):
        operator = column.node.operator if column.node else None
        with suppress(NotCompilableError), known_form("Categorify"):
            if operator in ("HashBucket", "HashedCross") or (operator == "Categorify" and category_buckets(column)):
                hashed.append(column)
    return hashed


def training_hash(workflow: SavedWorkflow, hashed: Sequence[TracedColumn], chosen: WorkflowHash | None) -> CudfHash:
    """Raises NotServableError for pandas' hash, and where neither the files nor the user say that it was cuDF's."""
    names = listing(dict.fromkeys(column.name for column in hashed))
    had_cudf, on_cpu = "cudf" in workflow.versions, _signs_of_a_cpu(workflow)
    retrain = (
        "pandas' hash depends on a row's position as well as its value, so the model was trained on noise in those "
        "slots, and no step can repeat it. Refit on a GPU, or without hashing, and retrain."
    )
    if not had_cudf and on_cpu == {True}:
        raise NotServableError(f"Its workflow hashes {names}, and was fitted on a CPU. {retrain}")
    if chosen is None and not (had_cudf and on_cpu == {False}):
        raise NotServableError(
            f"Its workflow hashes {names}, and its files don't settle whether it was fitted on a GPU. If it was, pass "
            f"--workflow-hash cudf. If not: {retrain}"
        )
    if chosen in ("cudf-signed", "cudf-unsigned"):
        return CudfHash(chosen == "cudf-signed")
    release = release_of(workflow.versions.get("cudf"))
    return CudfHash(release < _FIRST_UNSIGNED if release else None)


def _signs_of_a_cpu(workflow: SavedWorkflow) -> set[bool]:
    """A fit on a CPU turns Categorify's on_host off, and has pandas write its files."""
    signs = set()
    for settings in (node.settings for node in workflow.nodes if node.operator == "Categorify"):
        with suppress(NotServableError, NotCompilableError), known_form("Categorify"):
            fitted = [
                path for name, path in mapping(settings["categories"]).items() if name not in settings.get("vocabs", ())
            ]
            for path in fitted:
                signs |= {written_by_pandas(category_file(workflow.folder, path)), not settings["on_host"]}
    return signs
