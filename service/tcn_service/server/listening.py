"""Opens the socket that a server listens on, unless anyone could reach it with no key."""

import ipaddress
import socket

from tcn_model import TCNError
from tcn_service.settings import HOW_TO_MAKE_A_KEY, KEYS_VARIABLE, Settings


class AddressError(TCNError):
    """The server can't listen where it was asked to."""


def check_address(settings: Settings) -> None:
    """Refuse an address that can't be used, now and not after training or loading."""
    listen(settings).close()


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        host = settings.host or None
        address = socket.getaddrinfo(host, settings.port, family, flags=socket.AI_PASSIVE)[0][4]
        is_guarded = settings.api_keys or ipaddress.ip_address(address[0]).is_loopback
        if not (is_guarded or settings.allow_anonymous):
            raise AddressError(
                f"other machines can reach {address[0]}, and no API key is set. Put one in "
                f"{KEYS_VARIABLE} or --api-key-file ({HOW_TO_MAKE_A_KEY}), or let anyone in "
                "with --allow-anonymous"
            )
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise AddressError(
            f"can't listen on {settings.host} port {settings.port}: {error.strerror}; "
            "choose another with --port or TCN_PORT, or with --host"
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
