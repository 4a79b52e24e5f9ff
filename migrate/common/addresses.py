"""The HOST:PORT addresses of a Redis Cluster, as options and as ps.json spells them."""

import re
from typing import Any, NamedTuple

from migrate.common.text import without_marks

_ADDRESS = re.compile(r"(?:([A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*\.?)|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})")


TLS_SCHEME = "rediss://"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_addresses(text: object) -> tuple[Address, ...]:
    """Empty unless it is text, and all of it addresses."""
    words = re.findall(r"[^\s,;]+", text) if isinstance(text, str) else []
    found = [match for word in words if (match := _ADDRESS.fullmatch(word)) and 0 < int(match[3]) < 65536]
    return tuple(Address(match[1] or match[2], int(match[3])) for match in found) if len(found) == len(words) else ()


def split_scheme(option: tuple[str, ...]) -> tuple[str, bool]:
    """The address and enable_tls of a volatile_db, from the --redis option."""
    return ",".join(each.removeprefix(TLS_SCHEME) for each in option), option[0].startswith(TLS_SCHEME)


def redis_option(given: Any) -> tuple[str, ...]:
    text = ",".join(map(str, given if isinstance(given, list | tuple) else [given]))
    words = without_marks(text).replace(",", " ").split()
    if any("@" in word or "password=" in word for word in words):
        raise ValueError(
            "--redis takes no user or password, which would be saved with the model. Give HOST:PORT, and set "
            "HPS_REDIS_USER and HPS_REDIS_PASSWORD where the tables are pushed and served"
        )
    if not (addresses := parse_addresses(" ".join(re.sub(r"^rediss?://(.*?)(/0?)?$", r"\1", w) for w in words))):
        raise ValueError(f"--redis should be HOST:PORT,HOST:PORT, or {TLS_SCHEME}HOST:PORT for TLS")
    schemes = {TLS_SCHEME if word.startswith(TLS_SCHEME) else "" for word in words}
    if len(schemes) > 1:
        raise ValueError(f"--redis should have {TLS_SCHEME} before every address or before none")
    return tuple(dict.fromkeys(f"{min(schemes)}{address}" for address in addresses))
