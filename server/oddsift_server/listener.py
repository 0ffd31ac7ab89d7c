"""The listening socket of `oddsift web`, which must be on loopback unless a password is set."""

import socket
from ipaddress import ip_address

from oddsift.errors import InputError, SetupError


def bind_listener(host: str, port: int, loopback_only: bool) -> socket.socket:
    try:
        # If `host` resolves to both families, prefer IPv4, which every client tries.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if loopback_only:
            _check_loopback(str(address[0]), host)
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise SetupError(
            f"can't listen on {host}:{port}: {cause}; choose another --host or --port"
        ) from error


def inherit_listener(descriptor: int, loopback_only: bool) -> socket.socket:
    try:
        listener = socket.socket(fileno=descriptor)
    except (OSError, TypeError, OverflowError) as error:
        raise InputError(f"--socket-fd {descriptor} is not a TCP socket: {error}") from error
    is_ip_socket = listener.family in (socket.AF_INET, socket.AF_INET6)
    if not is_ip_socket or listener.type != socket.SOCK_STREAM:
        raise InputError(f"--socket-fd {descriptor} is not a TCP socket")
    if loopback_only:
        _check_loopback(address := listener.getsockname()[0], address)
    return listener


def is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False


def _check_loopback(address: str, host: str) -> None:
    if not is_loopback(address):
        raise InputError(
            f"other machines can reach {host}, so the page needs a password: "
            "set ODDSIFT_WEB_PASSWORD"
        )
