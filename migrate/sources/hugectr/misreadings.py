"""Faults that the first release converted without a word, as far as a version's own files show them."""

from contextlib import suppress
from pathlib import Path

from migrate.common.json_files import read_json
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.versions import GRAPH_FILE, Version
from migrate.sources.hugectr.dumps import DYNAMIC_DUMP_FAULT
from migrate.sources.hugectr.graph import Graph, first_mistaken_key, read_graph
from migrate.sources.hugectr.tables import is_npy


def misreading(version: Version, *, allow_dynamic_dump: bool = False) -> str | None:
    """Why the version may not be the model that was trained. It needs no checkpoint."""
    options = version.manifest.options
    with suppress(InputError):  # The checksums report a graph that is gone or damaged.
        document = read_json(version.folder / GRAPH_FILE)
        graph = read_graph(document, GRAPH_FILE, options.nnz_per_slot, check_keys=False)
        if problem := first_mistaken_key(document["layers"]):
            return (
                f"{version} was converted from a graph that may have been misread, in {problem}. If that was meant, "
                "its scores are wrong. Correct or remove the key in your own graph, and pass that to update --graph."
            )
        if not (allow_dynamic_dump or options.allow_dynamic_dump) and (names := _dumped_dynamic(version, graph)):
            return (
                f"{version} was converted from the dump of a dynamic table ({listing(names)}). {DYNAMIC_DUMP_FAULT} "
                "The other keys get zeros. If a patched build wrote the dump, pass --allow-dynamic-dump to verify "
                "and update."
            )
    return None


def _dumped_dynamic(version: Version, graph: Graph) -> list[str]:
    names, paths = [], list(version.manifest.source.sparse)
    for layer in graph.embedding_layers:
        # A layer has one dump, or one .npy file for each table.
        if paths and is_npy(Path(paths[0])):
            del paths[: len(layer.tables)]
        else:
            del paths[:1]
            names += [repr(spec.name) for spec in layer.tables if spec.dynamic and spec.width > spec.column_shards]
    return names
