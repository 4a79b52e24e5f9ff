"""Which Triton releases go with which backend API and TensorRT. docs/reference/doctor-rules.md names the sources."""

Api = tuple[int, int]

_RELEASES_BY_API = {
    (1, 0): ("20.10", "21.05"),
    (1, 4): ("21.06", "21.08"),
    (1, 5): ("21.09", "21.09"),
    (1, 6): ("21.10", "21.11"),
    (1, 7): ("21.12", "22.01"),
    (1, 8): ("22.02", "22.03"),
    (1, 9): ("22.04", "22.05"),
    (1, 10): ("22.06", "22.12"),
    (1, 11): ("23.01", "23.02"),
    (1, 12): ("23.03", "23.05"),
    (1, 13): ("23.06", "23.07"),
    (1, 15): ("23.08", "23.08"),
    (1, 16): ("23.09", "23.11"),
    (1, 17): ("23.12", "24.01"),
    (1, 18): ("24.02", "24.02"),
    (1, 19): ("24.03", "26.06"),
}

# 2.25 is 22.08, and each month added one, except that 25.07 was 2.59.1.
_MONTHS = [f"{year}.{month:02}" for year in range(22, 27) for month in range(1, 13)]
_RELEASE_BY_SERVER = {"2.59.1": "25.07"} | {
    f"2.{minor}.0": _MONTHS[_MONTHS.index("22.08") + minor - 25 + (minor > 59)] for minor in range(25, 73)
}

_TENSORRT_BY_RELEASE = {
    "22.08": "8.4",
    "22.11": "8.5",
    "22.12": "8.5",
    "23.02": "8.5",
    "23.04": "8.6",
    "24.04": "8.6",
    "24.05": "10.0",
    "24.06": "10.1",
    "24.07": "10.2",
    "24.08": "10.3",
    "25.01": "10.8",
    "25.03": "10.9",
    "25.06": "10.11",
    "25.10": "10.13",
    "25.12": "10.14",
}


def releases_with(api: Api) -> tuple[str, str] | None:
    """The first and last release known to have this backend API."""
    return _RELEASES_BY_API.get(api)


def release_of(server_version: str | None) -> str | None:
    return _RELEASE_BY_SERVER.get(server_version or "")


def tensorrt_of(release: str | None) -> str | None:
    """Major and minor version in NVIDIA's image of this release, where that is on record."""
    return _TENSORRT_BY_RELEASE.get(release or "")
