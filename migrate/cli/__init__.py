"""The `hps-migrate` command: arguments and printing only."""

import io
import signal
import sys


def main() -> None:
    # As with Ctrl-C, staged files are then removed and a server is stopped.
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from migrate.cli.commands import app

        app(prog_name="hps-migrate")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
