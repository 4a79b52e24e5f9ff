"""The commands that a user runs next to get a version served."""

from migrate.common.reports import command_line
from migrate.repository.versions import Version, model_names
from migrate.triton.launcher import plugin_settings


def tritonserver_command(version: Version) -> str:
    """For the user to run where the repository is at its serve root."""
    manifest = version.manifest
    library = manifest.engine.plugin_library if manifest.engine else None
    environment, flags = plugin_settings(library, merlin=manifest.options.plugin == "merlin")
    assignments = [f"{name}={command_line(value)}" for name, value in environment.items()]
    return " ".join([*assignments, command_line("tritonserver", f"--model-repository={version.serve_root}", *flags)])


def next_command(version: Version) -> str:
    """The one that gets a newly converted version closer to being served."""
    if version.manifest.options.redis and version.manifest.tables:
        return f"{command_line('hps-migrate', 'tables', 'push', version.serve_root)} && {serving_command(version)}"
    return serving_command(version)


def serving_command(version: Version) -> str:
    """The same, for a version whose tables are in place."""
    if version.lacks_engine:
        choice = ["--name", version.name] if len(model_names(version.repository)) > 1 else []
        return command_line("hps-migrate", "build", version.serve_root, *choice)
    if version.manifest.options.backend == "cpu":
        return command_line("hps-migrate", "serve", version.serve_root)
    return tritonserver_command(version)
