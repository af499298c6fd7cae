"""A port on a host's loopback that leads to one on the controller's, inside the SSH connection."""

import socket
from collections.abc import Callable
from contextlib import closing, suppress

import gevent
from paramiko import Channel, SSHException, Transport

from cudaup.errors import CudaupError

CHUNK = 1 << 15


def open_to(port: int, transport: Transport) -> int:
    """Open the tunnel, and return the host's port. It closes with the connection."""

    def accept(channel: Channel, *_: object) -> None:
        gevent.spawn(_join, channel, port)

    try:
        return transport.request_port_forward("127.0.0.1", 0, accept)
    except SSHException:
        if not transport.is_active():
            raise
        raise CudaupError(
            "Its sshd refuses to forward a port, which cuda_relay and cuda_bundle need. Set "
            "AllowTcpForwarding to yes or remote there. Nothing was changed."
        ) from None


def _join(channel: Channel, port: int) -> None:
    with (
        suppress(OSError, EOFError),
        closing(channel),
        socket.create_connection(("127.0.0.1", port)) as relay,
    ):
        relay.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        directions = [
            gevent.spawn(_copy, channel.recv, relay.sendall),
            gevent.spawn(_copy, relay.recv, channel.sendall),
        ]
        gevent.wait(directions, count=1)
        gevent.killall(directions)


def _copy(receive: Callable[[int], bytes], send: Callable[[bytes], object]) -> None:
    with suppress(OSError, EOFError):
        while chunk := receive(CHUNK):
            send(chunk)
