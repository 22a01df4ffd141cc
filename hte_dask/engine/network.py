"""The addresses at which the scheduler and a queue's jobs listen. A job runs this module to learn its own."""

import socket
import sys
from collections.abc import Callable
from ipaddress import ip_address

import psutil

from hte_dask.base.errors import ClusterError


def scheduler_host(nodes: Callable[[], list[str]]) -> str:
    """The address of this machine's name, unless that is loopback, as on stock Debian, and `nodes()` are elsewhere."""
    own = _resolved(socket.gethostname())
    if own is not None and not _is_local(own):
        return own
    if (names := nodes()) and all(_is_local(_resolved(name)) for name in names):
        return own or "127.0.0.1"
    state = psutil.net_if_stats()
    networks = {
        interface: entry.address
        for interface, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET and not _is_local(entry.address) and interface in state
        if state[interface].isup
    }
    if len(networks) > 1:
        choices = ", ".join(f"{interface} ({address})" for interface, address in networks.items())
        raise ClusterError(
            f"This machine's name stands for {own or 'no address'}, which other nodes cannot reach. "
            f"Set `interface` in the cluster file to the network that they share: one of {choices}."
        )
    return next(iter(networks.values()), own or "127.0.0.1")


def address_towards(host: str) -> str:
    """This machine's address on the network that leads to `host`. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))
        return probe.getsockname()[0]


def _resolved(name: str) -> str | None:
    try:
        return socket.gethostbyname(name)
    except OSError:
        return None


def _is_local(address: str | None) -> bool:
    return address is not None and ip_address(address).is_loopback


if __name__ == "__main__":
    print(address_towards(sys.argv[1]))
