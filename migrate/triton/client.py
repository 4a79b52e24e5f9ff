"""A live Triton server, over HTTP or gRPC."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2 as pb
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from migrate.common.arrays import Tensors
from migrate.errors import InputError, MachineError
from migrate.triton.config import ModelConfig
from migrate.triton.credentials import PREFIXES, TLS_SCHEMES, auth_headers, tls_files, wants_tls, without_secrets

DEADLINE_SECONDS = 60.0
_FIRST_WITH_HTTP_CODES = (2, 42)
"""That of 24.01. Before it, every failure over HTTP was a 400."""
_HINTS = {
    r"CERTIFICATE_VERIFY_FAILED|Hostname Verification|Peer name|verification check failed": (
        "Its certificate must name the host in {flag}, and come from a public authority or the one in {prefix}_CA."
    ),
    "WRONG_VERSION_NUMBER|UNEXPECTED_EOF": "That port doesn't speak TLS, or wants the certificate in {prefix}_CERT.",
    r"^\[(40[13]|StatusCode\.(UNAUTHENTICATED|PERMISSION_DENIED))\]|is restricted": (
        "Credentials are taken from {prefix}_TOKEN and {prefix}_HEADERS."
    ),
}


class TritonError(MachineError):
    """The server couldn't be reached, or refused."""


class BadRequestError(TritonError, InputError):
    """The server refused a request as invalid."""


class Connection:
    """`url` is http://, https://, grpc:// or grpcs:// and HOST:PORT.

    With no scheme, HTTP is tried and then gRPC: both with TLS, if the environment names a certificate.
    """

    def __init__(self, url: str, deadline: float = DEADLINE_SECONDS, *, flag: str = "--url") -> None:
        """`flag` is the one that gave the `url`. It decides whose credentials are sent."""
        self._flag, self._prefix = flag, PREFIXES[flag]
        try:
            parts = urlsplit(url if "://" in url else f"//{url}")
            valid = parts.scheme in ("", "http", "grpc", *TLS_SCHEMES) and bool(parts.hostname) and parts.port != 0
        except ValueError:
            valid = False
        if not valid or "@" in parts.netloc or parts.query:
            raise InputError(
                f"{flag} should look like http://127.0.0.1:8000 or grpc://127.0.0.1:8001, or https:// or grpcs:// for "
                f"TLS. Credentials go in {self._prefix}_TOKEN or {self._prefix}_HEADERS."
            )
        self._headers = auth_headers(self._prefix)
        self.url, self.deadline = url, deadline
        self.is_local = parts.hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")
        self.address = parts.netloc + parts.path.rstrip("/")
        failures = []
        for scheme in [parts.scheme] if parts.scheme else TLS_SCHEMES if wants_tls(self._prefix) else ["http", "grpc"]:
            try:
                self._connect(scheme)
                return
            except TritonError as error:
                failures.append(error)
        raise failures[0]

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call a tritonclient method under the deadline. Protobuf replies come back as JSON does."""
        if self.protocol == "grpc":
            kwargs["client_timeout"] = self.deadline
            if method.startswith("get_"):
                kwargs["as_json"] = True
        with self._errors(is_inference=method == "infer"):
            # tritonclient adds to the headers that it is given.
            return getattr(self._client, method)(*args, headers=dict(self._headers) or None, **kwargs)

    def index(self) -> list[dict[str, str]]:
        """A name for each model, and a version, state and reason for each version that Triton has tried to load."""
        reply = self.call("get_model_repository_index")
        return list(reply.get("models", []) if isinstance(reply, dict) else reply)

    def model_config(self, model: str) -> ModelConfig:
        """The configuration in force, with whatever Triton has filled in."""
        reply = self.call("get_model_config", model)
        with self._errors():
            return json_format.ParseDict(reply.get("config", reply), pb.ModelConfig(), ignore_unknown_fields=True)

    def encode(self, inputs: Tensors) -> list[Any]:
        """The inputs as `call("infer", ...)` takes them."""
        tensors = []
        for name, array in inputs.items():
            tensors.append(self.module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
            tensors[-1].set_data_from_numpy(array)
        return tensors

    def infer(self, model: str, inputs: Tensors, outputs: list[str], version: int | None = None) -> Tensors:
        wanted = [self.module.InferRequestedOutput(name) for name in outputs]
        reply = self.call("infer", model, self.encode(inputs), model_version=str(version or ""), outputs=wanted)
        return {name: reply.as_numpy(name) for name in outputs}

    def close(self) -> None:
        self._client.close()

    def _connect(self, scheme: str) -> None:
        self.scheme, self.protocol = scheme, scheme.removesuffix("s")
        self.module: Any = importlib.import_module(f"tritonclient.{self.protocol}")
        settings = self._settings()
        with self._errors():
            self._client = self.module.InferenceServerClient(self.address, **settings)
        try:
            self._release = self.call("get_server_metadata").get("version", "")
        except TritonError:
            self.close()
            raise

    def _is_invalid(self, error: Exception) -> bool:
        release = tuple(map(int, re.findall(r"\d+", self._release)[:2]))
        status = error.status() if isinstance(error, InferenceServerException) else None
        return status == "StatusCode.INVALID_ARGUMENT" or (status == "400" and release >= _FIRST_WITH_HTTP_CODES)

    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        if self.protocol == "http":
            settings = {"connection_timeout": min(10.0, self.deadline), "network_timeout": self.deadline}
        if self.scheme not in TLS_SCHEMES:
            return settings
        files = tls_files(self._prefix)
        if self.protocol == "grpc":
            return {
                "ssl": True,
                "root_certificates": files.ca,
                "certificate_chain": files.cert,
                "private_key": files.key,
            }
        options = {"ca_certs": files.ca, "certfile": files.cert, "keyfile": files.key}
        return settings | {"ssl": True, "ssl_options": {name: path for name, path in options.items() if path}}

    @contextmanager
    def _errors(self, *, is_inference: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The clients pass on whatever their transport raises.
            cause = (str(error) or type(error).__name__).strip()
            if "Expected HTTP/" in cause:
                cause = "that port doesn't speak HTTP. If it is Triton's gRPC port, write grpc://HOST:PORT."
            kind = BadRequestError if is_inference and self._is_invalid(error) else TritonError
            hints = "".join(f"\n{hint}" for sign, hint in _HINTS.items() if re.search(sign, cause))
            hints = hints.format(flag=self._flag, prefix=self._prefix)
            shown = without_secrets(cause, self._headers)
            message = f"Triton at {self.url} failed over {self.scheme.upper()}: {shown}{hints}"
            # A traceback would print the original's words.
            raise kind(message) from (None if self._headers else error)
