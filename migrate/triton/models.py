"""The models of any Triton repository, read as Triton would read them."""

from pathlib import Path

from migrate.triton.config import ModelConfig


def version_folders(model: Path) -> dict[int, Path]:
    """Oldest first. Triton passes over a number with a leading zero."""
    folders = [path for path in model.iterdir() if path.is_dir() and path.name.isascii() and path.name.isdigit()]
    return dict(sorted((int(path.name), path) for path in folders if path.name == str(int(path.name))))


def versions_served(config: ModelConfig, present: list[int]) -> list[int]:
    policy = config.version_policy
    if policy.HasField("specific"):
        return [number for number in present if number in policy.specific.versions]
    return present if policy.HasField("all") else present[-max(1, policy.latest.num_versions) :]
