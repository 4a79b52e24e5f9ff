"""The old backend's ps.json, in every dialect."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from migrate.common.schema import Index, Integer, OneOrMany, Real, Schema, Size, parse
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.ps_config import read_ps_file
from migrate.repository.versions import PS_FILE

Share = Annotated[Real, Field(ge=0)]


class OldEntry(Schema):
    """One of the `models`. Keys that it doesn't know are kept, to be reported."""

    model_config = Schema.model_config | {"extra": "allow"}

    model: Annotated[str, Field(coerce_numbers_to_str=True)]
    network_file: str | None = None
    dense_file: str | None = None
    sparse_files: OneOrMany[str] = ()
    max_batch_size: Size | None = None
    deployed_device_list: OneOrMany[Index] = ()
    gpucache: bool | None = None
    gpucacheper: Share | None = None
    hit_rate_threshold: Real | None = None
    mixed_precision: bool = False
    use_mixed_precision: bool = False
    default_value_for_each_table: OneOrMany[Real] = ()
    embedding_vecsize_per_table: OneOrMany[Integer] | None = None
    maxnum_catfeature_query_per_table_per_sample: OneOrMany[Integer] | None = None
    maxnum_des_feature_per_sample: Integer | None = None
    slot_num: Integer | None = None
    label_dim: Integer | None = None


@dataclass(frozen=True)
class OldPs:
    path: Path
    entries: dict[str, OldEntry]
    settings: dict[str, Any]
    """All but the models. It may hold a password, so nothing in it is printed unchecked."""

    def __repr__(self) -> str:
        return f"OldPs({self.path})"


def read_old_ps(path: Path) -> OldPs:
    document = read_ps_file(path)
    entries: dict[str, OldEntry] = {}
    for number, fields in enumerate(document["models"]):
        entry = parse(OldEntry, fields, f"{path}, model {number}")
        if entries.setdefault(entry.model, entry) != entry:
            raise InputError(f"{path} has two different entries for {entry.model!r}. Keep one.")
    return OldPs(path, entries, {key: value for key, value in document.items() if key != "models"})


def find_old_ps(name: str, folder: Path, given: Path | None) -> OldPs | None:
    """The file with an entry for the model in `folder`. The old server was told where it was, so any place is usual."""
    if given:
        ps = read_old_ps(given)
        if name not in ps.entries:
            raise InputError(f"{given} has no entry for {name!r}. It has: {listing(ps.entries) or 'none'}.")
        return ps
    inside = [folder.parent / PS_FILE, folder / PS_FILE, *sorted(folder.glob(f"*/{PS_FILE}"))]
    for places in inside, [folder.parent.parent / PS_FILE]:
        found = [ps for ps in (read_old_ps(path) for path in places if path.is_file()) if name in ps.entries]
        if any((ps.entries[name], ps.settings) != (found[0].entries[name], found[0].settings) for ps in found):
            raise InputError(
                f"Several files describe {name!r}, and they differ: {listing(ps.path for ps in found)}. "
                "Name the one that the old server used with --ps."
            )
        if found:
            return found[0]
    return None
