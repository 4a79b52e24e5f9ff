"""What a client shows to a Triton, and whom it trusts. All of it comes from the environment, and none is printed."""

import os
import re
import ssl
from dataclasses import dataclass

from migrate.common.text import without_marks
from migrate.errors import InputError

PREFIXES = {"--url": "HPS_TRITON", "--against": "HPS_AGAINST"}
"""The server of each flag has variables of its own, so that none is sent another's secrets."""
_OWN = PREFIXES["--url"]
TOKEN_VARIABLE = f"{_OWN}_TOKEN"
HEADERS_VARIABLE = f"{_OWN}_HEADERS"

TLS_SCHEMES = "https", "grpcs"
_HEADER = re.compile(r"([A-Za-z0-9_.-]+)[ \t]*:[ \t]*([!-~][ -~]*)")
_TOO_LONG_FOR_CHANCE = 8


@dataclass(frozen=True)
class TlsFiles:
    ca: str | None
    """None for the public authorities."""
    cert: str | None
    key: str | None


def wants_tls(prefix: str) -> bool:
    return any(_setting(f"{prefix}_{name}") for name in ("CA", "CERT"))


def tls_files(prefix: str = _OWN) -> TlsFiles:
    """Read here, since gRPC would report a bad file as a server that can't be reached."""
    ca, cert, key = (_path(f"{prefix}_{name}") for name in ("CA", "CERT", "KEY"))
    if bool(cert) != bool(key):
        raise InputError(f"Set both {prefix}_CERT and {prefix}_KEY, or neither.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            context.load_verify_locations(ca)
    except OSError:
        raise InputError(f"{prefix}_CA names {ca}, from which no PEM certificate could be read.") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")
    except OSError:
        raise InputError(
            f"{prefix}_CERT and {prefix}_KEY should name a PEM certificate and its key, with no passphrase. "
            f"They name {cert} and {key}."
        ) from None
    return TlsFiles(ca, cert, key)


def auth_headers(prefix: str = _OWN) -> dict[str, str]:
    """Their names are in lower case, which gRPC requires."""
    headers: dict[str, str] = {}
    if token := _setting(f"{prefix}_TOKEN"):
        if not (found := re.fullmatch(r"(?:[Bb]earer +)?([!-~]+)", token)):
            raise InputError(f"{prefix}_TOKEN should be one word of ASCII. Other headers go in {prefix}_HEADERS.")
        headers["authorization"] = f"Bearer {found[1]}"
    for number, line in enumerate(_setting(f"{prefix}_HEADERS").splitlines(), 1):
        if not line.strip():
            continue
        if not (found := _HEADER.fullmatch(line.strip())):
            raise InputError(f"Line {number} of {prefix}_HEADERS should be NAME: VALUE, in ASCII.")
        if (name := found[1].lower()) in headers:
            raise InputError(f"Line {number} of {prefix}_HEADERS repeats a header, or sets {prefix}_TOKEN's.")
        headers[name] = found[2]
    return headers


def without_secrets(text: str, headers: dict[str, str]) -> str:
    """A gateway may quote a header that it refuses, with or without its first word."""
    secrets = {part for value in headers.values() for part in (value, value.split()[-1])}
    for secret in sorted(secrets, key=len, reverse=True):
        pattern = re.escape(secret)
        text = re.sub(pattern if len(secret) >= _TOO_LONG_FOR_CHANCE else rf"(?<!\w){pattern}(?!\w)", "***", text)
    return text


def _setting(variable: str) -> str:
    return without_marks(os.environ.get(variable, "")).strip()


def _path(variable: str) -> str | None:
    # What isn't a file is not shown: it may be the key itself.
    if (path := os.path.expanduser(_setting(variable))) and not os.path.isfile(path):  # noqa: PTH111, PTH113
        raise InputError(f"{variable} should be the path of a PEM file, and there is no file at the one that it gives.")
    return path or None
