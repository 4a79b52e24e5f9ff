"""Tells one fit of a workflow from another."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from migrate.common.checksums import checksum
from migrate.errors import InputError, os_errors_as
from migrate.sources.old_repository.workflow.graph import SavedWorkflow, read_workflow
from migrate.sources.old_repository.workflow.records import Name, PickleRecord

# These say where and on what machine the workflow was, or hold what it had cached.
_INCIDENTAL = {
    *("out_path", "cardinality_memory_limit", "cpu", "_ext_cache", "_real_meta", "_inference_transform"),
    *("children", "schema"),
}
_PATHS_BY_NAME = {"categories", "vocabs", "stats"}


def workflow_fingerprint(folder: Path) -> str:
    """The same for a copy, or for the same fit saved again elsewhere, and another after a refit. Raises InputError."""
    return fingerprint_of(read_workflow(folder))


def fingerprint_of(workflow: SavedWorkflow) -> str:
    numbers = {node: number for number, node in enumerate(workflow.nodes)}
    graph = [
        [node.op, [numbers[above] for above in node.upstream], node.selected, list(node.outputs)]
        for node in workflow.nodes
    ]
    digest = xxhash.xxh3_128()
    for word in _words([graph, workflow.pickle.dropped]):
        digest.update(b"%d:%b" % (len(word), word))
    with os_errors_as(InputError, "read the workflow"):
        for path in sorted((workflow.folder / "categories").rglob("*")):
            if path.is_file() and not path.name.startswith(("meta.", ".")):
                digest.update(f"{path.relative_to(workflow.folder).as_posix()!a} {checksum(path)}".encode())
    return digest.hexdigest()


def _words(root: Any) -> Iterator[bytes]:
    """A container is spelled out once, and is a number after that, since records have cycles."""
    waiting, seen = [root], dict[int, tuple[int, Any]]()
    while waiting:
        item = waiting.pop()
        if isinstance(item, bytes | bytearray):
            yield bytes(item)
        elif not isinstance(item, PickleRecord | dict | list | tuple) or not item:
            yield ascii(item.path if isinstance(item, Name) else item).encode()
        elif id(item) in seen:
            yield b"#%d" % seen[id(item)][0]
        else:
            seen[id(item)] = len(seen), item
            parts = _parts(item)
            yield b"[%d" % len(parts)
            waiting += parts


def _parts(item: PickleRecord | dict[Any, Any] | list[Any] | tuple[Any, ...]) -> list[Any]:
    if isinstance(item, PickleRecord):
        state = item.state
        if isinstance(state, dict):
            state = {key: _names_only(key, value) for key, value in state.items() if key not in _INCIDENTAL}
        return [item.maker, item.args, state, item.items, item.entries]
    return [part for pair in item.items() for part in pair] if isinstance(item, dict) else list(item)


def _names_only(key: Any, value: Any) -> Any:
    is_paths = key in _PATHS_BY_NAME and isinstance(value, dict) and all(isinstance(v, str) for v in value.values())
    return list(value) if is_paths else value
