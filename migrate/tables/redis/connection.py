"""Opens redis-py's connection to one node. The only code that handles the password."""

import socket
import ssl
from contextlib import suppress
from typing import Any

from migrate.common.addresses import Address
from migrate.errors import InputError, MachineError, install_extra
from migrate.tables.redis.settings import PASSWORD_VARIABLE, USER_VARIABLE, Settings

Connection = Any
"""redis-py's, whose methods have few type annotations."""


def import_redis() -> Any:
    try:
        import redis
        import redis.crc
    except ImportError:
        raise MachineError(f"Tables in Redis need the redis package. {install_extra('redis')}") from None
    return redis


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    database = settings.database
    if not database.enable_tls:
        return None
    context, setting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "tls_ca_certificate"
    try:
        if not database.tls_ca_certificate:
            context.load_default_certs()
        elif (authority := settings.path(database.tls_ca_certificate)).is_dir():
            context.load_verify_locations(capath=authority)
        else:
            context.load_verify_locations(cafile=authority)
        if database.tls_client_certificate:
            setting = "tls_client_certificate and tls_client_key"
            key = settings.path(database.tls_client_key or database.tls_client_certificate)
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(settings.path(database.tls_client_certificate), key, password="")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{settings.ps_file}: could not load {setting} as unencrypted PEM: {cause}.") from None
    return context


def connect(address: Address, settings: Settings, tls: ssl.SSLContext | None, name: str | None) -> Connection:
    """A refusal that no retry would cure raises MachineError; other failures raise redis-py's errors."""
    redis = import_redis()

    # redis-py's own TLS class can't check a certificate against any name but the host's.
    class Node(redis.Connection):  # type: ignore[name-defined, misc]
        def _connect(self) -> socket.socket:
            plain: socket.socket = super()._connect()
            return _secured(plain, tls, address, settings) if tls else plain

    seconds = settings.database.timeout_ms / 1000
    login = {"username": settings.user, "password": settings.password} if settings.password else {}
    node = Node(
        host=address.host,
        port=address.port,
        protocol=2,
        socket_timeout=seconds,
        socket_connect_timeout=seconds,
        socket_keepalive=True,
        **login,
    )
    try:
        node.connect()
    # The server's own words may repeat what it was sent.
    except redis.InvalidResponse:
        raise redis.ConnectionError("it doesn't speak as Redis does") from None
    except redis.ResponseError:
        if not login:
            raise
        raise login_error(address, settings) from None
    if name:
        node.send_command("CLIENT", "SETNAME", name)
        with suppress(redis.ResponseError):
            node.read_response()
    return node


def login_error(address: Address, settings: Settings) -> MachineError:
    return MachineError(
        f"Redis at {address} {'refused the user or password' if settings.password else 'needs a password'}. Set "
        f"{PASSWORD_VARIABLE} and {USER_VARIABLE}, or password and user_name in the volatile_db of {settings.ps_file}."
    )


def _secured(plain: socket.socket, tls: ssl.SSLContext, address: Address, settings: Settings) -> socket.socket:
    name = settings.database.tls_server_name_identification or address.host
    with plain:
        try:
            return tls.wrap_socket(plain, server_hostname=name)
        except ValueError as error:
            raise MachineError(
                f"The TLS certificate of Redis at {address} is not trusted for the name {name}: "
                f"{str(getattr(error, 'verify_message', error)).rstrip('.')}. Check tls_ca_certificate and "
                f"tls_server_name_identification in {settings.ps_file}."
            ) from None
