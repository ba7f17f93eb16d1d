"""The network interface on which ranks of several hosts reach each other.

Left alone, gloo listens on the address of the host's name, which on Debian is 127.0.1.1.
"""

import os
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

_CHOICE = "GLOO_SOCKET_IFNAME"


def choose_interface(store: Any, rank: int, size: int) -> None:
    """Every rank must call it, with their common `Store`. The user's own choice stands."""
    own = _address_towards(os.environ["MASTER_ADDR"])
    store.set(str(rank), own)
    if os.environ.get(_CHOICE):
        return
    addresses = [store.get(str(each)).decode() for each in range(size)]
    if len(set(addresses)) == 1:  # one host
        return
    # On the first host MASTER_ADDR is the host's own name, so the others must show it the way.
    if not own:
        own = _address_towards(next(filter(None, addresses)))
    if name := _interface_with(own):
        os.environ[_CHOICE] = name


def _address_towards(host: str) -> str:
    """This machine's address on the route to `host`. Empty for loopback, or for no route."""
    with suppress(OSError):
        for family, kind, _, _, place in socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.connect(place)  # which sends nothing
                address: str = probe.getsockname()[0]
                return "" if ip_address(address).is_loopback else address
    return ""


def _interface_with(address: str) -> str | None:
    import psutil

    for name, entries in psutil.net_if_addrs().items():
        if address in (each.address.partition("%")[0] for each in entries):
            return str(name)
    return None
