"""The flags that a user has `serve` pass on to tritonserver."""

from collections.abc import Sequence
from dataclasses import dataclass

from migrate.errors import InputError

_EVERY_MODEL = "serve loads and checks every model. To serve only some, run tritonserver yourself."
_OURS = {
    **{f"--{each}-port": f"Give serve its own --{each}-port, before the --." for each in ("http", "grpc", "metrics")},
    **{f"--{each}-address": "Give serve its own --host, before the --." for each in ("http", "grpc", "metrics")},
    "--load-model": _EVERY_MODEL,
    "--exit-on-error": _EVERY_MODEL,
    "--allow-http": "serve checks the models over HTTP.",
}
_EXPLICIT = "--model-control-mode=explicit", "--load-model=*"
"""Lets `update` and `rollback` ask for a load."""


@dataclass(frozen=True, repr=False)  # A flag may hold the key of a restricted API.
class TritonFlags:
    words: tuple[str, ...] = ()

    @classmethod
    def of_user(cls, given: Sequence[str]) -> "TritonFlags":
        """With model control, unless they choose another."""
        if isinstance(given, str) or not all(isinstance(word, str) for word in given):
            raise InputError("triton_args should be a list of strings, such as ['--log-verbose=1'].")
        flags = cls(tuple(given))
        if flags.words and not flags.words[0].startswith("--"):
            raise InputError("serve takes one repository. Triton's flags come after --, and each begins with --.")
        for flag, advice in _OURS.items():
            if flags.value(flag) is not None:
                raise InputError(f"{flag} can't be passed on to Triton. {advice}")
        is_explicit = (flags.value("--model-control-mode") or "explicit").lower() == "explicit"
        return cls((*_EXPLICIT, *given)) if is_explicit else flags

    def value(self, flag: str) -> str | None:
        """As Triton reads it: the last one counts, a name may be cut short, and the value may be the next word."""
        found = None
        for word, following in zip(self.words, (*self.words[1:], ""), strict=False):
            name, equals, value = word.partition("=")
            if len(name) > len("--") and flag.startswith(name):
                found = value if equals else following
        return found

    def is_on(self, flag: str, default: bool) -> bool:
        return default if (value := self.value(flag)) is None else value.lower() in ("1", "true", "on")

    @property
    def grpc_scheme(self) -> str:
        return "grpcs" if self.is_on("--grpc-use-ssl", False) or self.is_on("--grpc-use-ssl-mutual", False) else "grpc"
