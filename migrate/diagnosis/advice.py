"""What to tell the user where the files and the log can show the same fault."""

from migrate.common.reports import command_line
from migrate.common.text import listing
from migrate.diagnosis.case import Case
from migrate.repository.volatile_db import HPS_TLS_DEFAULTS
from migrate.triton.config import CONFIG_FILE

NEEDS_HUGECTR = "It needs the hugectr backend, which was removed after release 23.08."
OLD_INPUTS_ON_HPS = (
    "It has the hugectr backend's inputs (DES, CATCOLUMN, ROWINDEX) on the hps backend, which takes KEYS and "
    "NUMKEYS, only looks up embeddings, and runs no dense network."
)
CONVERT = "Convert the repository. Its clients and ensembles keep working."
CONVERT_INSTEAD = (
    "To serve a HugeCTR model, convert it: it then needs neither the hugectr backend, which ended with release "
    "23.08, nor the hps backend, which runs no dense network."
)
PLATFORM_AS_BACKEND = '{platform} is the name of a platform, and its backend is "{backend}".'
NAME_THE_BACKEND = f'In {CONFIG_FILE}, write backend: "{{backend}}" or platform: "{{platform}}".'
STRAY_FOLDER = "Triton takes every folder in the repository's root for a model, and exits because this one is none."
MOVE_FOLDER = (
    f"Move it out of the repository or into a model's folder. If it is a model, give it a {CONFIG_FILE} that names "
    "its backend."
)
CORRECT_CONFIG = f"Correct its {CONFIG_FILE}."
ADD_VERSION = "Put its files in a numbered folder such as 1/, which an ensemble needs too, or correct version_policy."
ADD_MODEL_FILE = "Put the file there, name it with default_model_filename, or remove the version's folder."
NAME_SOURCE_INPUT = "Set source_input to the name of one of the model's own inputs, or remove the block."
BUILD = "Build the engine inside the serving image, on the GPU model that will serve it."
REBUILD = "Build the engine again inside the serving image, on the GPU model that will serve it."
CORRECT_MAPS = "In input_map and output_map, a key is the step's own tensor name, and a value is the ensemble's."
ALIGN_TYPES = "Declare one type at both ends, or add a step that converts. Triton never casts."
ALIGN_DIMS = "Make the dims agree. A model with a max_batch_size above 0 leaves the batch dimension out of its dims."
ALIGN_BATCHES = "Lower the ensemble's max_batch_size to the smallest of its steps', or raise the step's."
SET_NODE_CONNECTIONS = "Set num_node_connections in volatile_db, which needs no new push."
WRITE_TLS_KEYS = (
    f"Write all of {listing(HPS_TLS_DEFAULTS)} in volatile_db, with absolute paths. An empty string means the "
    "system's authorities, no client certificate, or no server name."
)
UNWRITTEN = "HPS then logs an error, leaves the output unwritten and reports success."


def convert_command(case: Case, model: str | None = None) -> str:
    if case.repository is None:
        return command_line("hps-migrate", "convert", "OLD_REPO", "-o", "NEW_REPO")
    return command_line("hps-migrate", "convert", case.repository, "-o", f"{case.repository.resolve()}-converted")


def build_command(case: Case, model: str | None) -> str | None:
    versions = [version for _, version in case.converted if version.name == model]
    return command_line("hps-migrate", "build", versions[0].serve_root, "--name", model) if versions else None


def export_command(case: Case, model: str | None = None) -> str:
    return command_line("hps-migrate", "bench", case.repository or "REPO", "--export", "profiling")
