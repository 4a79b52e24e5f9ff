"""The `hps-migrate` command: arguments and printing only."""

from migrate.cli.commands import app, main

__all__ = ["app", "main"]
