"""A network namespace with nothing but its own loopback, and bridges into it for SSH."""

import ctypes
import fcntl
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

CLONE_NEWNET, SIOCSIFFLAGS, UP_AND_RUNNING = 0x40000000, 0x8914, 0x41


class Island:
    def __enter__(self):
        hold = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
        self._holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.path = f"/proc/{self._holder.pid}/ns/net"
        self.enter = ("nsenter", f"--net={self.path}")
        """Put before a command, it runs that on the island."""
        self._inside = ThreadPoolExecutor(1, initializer=self._move_thread_in)
        self._listeners = []
        with self._socket() as inner:
            fcntl.ioctl(inner, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))
        return self

    def __exit__(self, *error):
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        self._inside.shutdown()
        self._holder.communicate()

    def bridge(self):
        """A port of this machine that leads to the same port on the island."""
        self._listeners.append(listener := socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        return listener.getsockname()[1]

    def _move_thread_in(self):
        with open(self.path) as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0

    def _socket(self):
        return self._inside.submit(socket.socket).result()

    def _accept(self, listener):
        with suppress(OSError, RuntimeError):
            while True:
                outer, inner = listener.accept()[0], self._socket()
                if inner.connect_ex(listener.getsockname()):
                    outer.close()
                    inner.close()
                    continue
                for pair in ((outer, inner), (inner, outer)):
                    threading.Thread(target=_copy, args=pair, daemon=True).start()


def _copy(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while piece := source.recv(1 << 18):
            sink.sendall(piece)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
    source.close()
