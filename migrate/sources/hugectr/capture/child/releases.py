"""Which HugeCTR releases a script can have been written for, judged by what it uses."""

RELEASES = (
    *("3.1", "3.2", "3.2.1", "3.3", "3.3.1", "3.4", "3.4.1", "3.5", "3.6", "3.7", "3.8", "3.9"),
    *("4.0", "4.1", "4.2", "4.3", "4.3.1"),
    *("23.02", "23.04", "23.05", "23.06", "23.08", "23.09", "23.12", "24.04", "24.06", "25.03"),
)

Releases = frozenset[str]


def span(since: str = RELEASES[0], until: str = RELEASES[-1]) -> Releases:
    return frozenset(RELEASES[RELEASES.index(since) : RELEASES.index(until) + 1])


class Evidence:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.possible = span()

    def narrow(self, releases: Releases) -> None:
        # A script for a patched or in-between build fits no release, and is still worth recording.
        self.possible = self.possible & releases or self.possible

    def allows(self, releases: Releases) -> bool:
        return bool(self.possible & releases)


evidence = Evidence()
