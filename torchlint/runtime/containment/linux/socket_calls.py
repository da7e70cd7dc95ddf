"""Lets a trial's processes talk to each other and look up names, and sends every other connection to the gateway."""

from __future__ import annotations

import errno
import ipaddress
import os
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from torchlint.runtime.containment.gateway import Gateway
from torchlint.runtime.containment.linux import libc
from torchlint.runtime.containment.linux.calls import Call
from torchlint.runtime.containment.linux.file_calls import reserve
from torchlint.runtime.containment.linux.overlay import Overlay, Refused
from torchlint.runtime.containment.linux.paths import WORKING_DIRECTORY, Resolver
from torchlint.runtime.containment.linux.tracer import Handler

_DNS = 53
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_MAX_ADDRESS, _MESSAGE_SIZE = 128, 64  # of `struct sockaddr_storage` and `struct mmsghdr`
_LISTENING = "0A"
# The system's own services for host and user names, the GPU's driver, and the screen.
_HARMLESS_SERVICE = re.compile(
    r"(/var)?/run/(nscd|nslcd|avahi-daemon|systemd/(resolve|userdb)|samba/winbindd|nvidia-[\w-]+)/.*|/var/lib/sss/.*"
    r"|/tmp/nvidia-mps/.*|@?/tmp/\.(X11|ICE)-unix/.*|/run/user/\d+/wayland-\d+"
)


class SocketCalls:
    def __init__(self, overlay: Overlay, resolver: Resolver, gateway: Gateway) -> None:
        self._overlay = overlay
        self._resolver = resolver
        self._gateway = gateway
        self._own: set[str] = set()  # the inodes of the sockets at which the trial can be reached

    def handlers(self) -> dict[str, Handler]:
        return {"bind": self._bind, "listen": self._note, "connect": self._connect, "send": self._send}

    def _note(self, call: Call) -> None:
        self._own.add(str(os.stat(_socket(call)).st_ino))

    def _bind(self, call: Call) -> None:
        self._note(call)
        address = _address(call)
        if _family(address) == socket.AF_UNIX and (path := _unix_name(address)) and path[0] != "@":
            place = self._resolver.resolve(call.thread, WORKING_DIRECTORY, path, follows=False)
            if place.entry:
                raise libc.failure(errno.EADDRINUSE)
            _redirect(call, _unix_address(reserve(self._overlay, call, place).location))

    def _connect(self, call: Call) -> None:
        address = _address(call)
        if _family(address) == socket.AF_UNIX:
            self._reach_unix_socket(call, _unix_name(address))
        elif _family(address) in _INTERNET:
            host, port = _host_and_port(address)
            is_stream = _is_stream(call)
            if self._is_outside(host, port, is_stream):
                entrance = self._gateway.entrance(host, port) if is_stream else self._gateway.sink(host, port)
                _redirect(call, _loopback_address(_family(address), entrance))
        elif _family(address) not in (socket.AF_UNSPEC, socket.AF_NETLINK):
            raise Refused("a connection over an unusual kind of socket")

    def _send(self, call: Call) -> None:
        for address in _destinations(call):
            if _family(address) == socket.AF_UNIX:
                self._reach_unix_socket(call, _unix_name(address))
            elif _family(address) in _INTERNET and self._is_outside(*_host_and_port(address), _is_stream(call)):
                raise Refused("a datagram to {}:{}".format(*_host_and_port(address)))

    def _reach_unix_socket(self, call: Call, name: str) -> None:
        if name.startswith("@"):
            rows = [row for row in _table("unix") if " ".join(row[7:]) == name]
            if not rows or any(row[6] in self._own for row in rows):
                return
        else:
            entry = self._resolver.resolve(call.thread, WORKING_DIRECTORY, name, follows=True).existing()
            if entry.is_scratch and call.has("address"):
                _redirect(call, _unix_address(entry.location))
                return
            name = entry.path
        if not _HARMLESS_SERVICE.fullmatch(name):
            raise Refused(f"a connection to the socket {name}")

    def _is_outside(self, host: str, port: int, is_stream: bool) -> bool:
        """Raises what the kernel would for a host with no route, or a port here at which nothing listens yet."""
        if port == _DNS:
            return False
        if not _is_this_machine(host):
            return True
        protocol = "tcp" if is_stream else "udp"
        servers = {
            row[9]
            for row in (*_table(protocol), *_table(f"{protocol}6"))
            if int(row[1].partition(":")[2], 16) == port and (row[3] == _LISTENING or not is_stream)
        }
        if is_stream and not servers:
            raise libc.failure(errno.ECONNREFUSED)
        return not servers <= self._own


def _socket(call: Call) -> str:
    return f"/proc/{call.thread.id}/fd/{call.integer('socket')}"


def _is_stream(call: Call) -> bool:
    return b"TCP" in os.getxattr(_socket(call), "system.sockprotoname")


def _address(call: Call) -> bytes:
    return call.thread.read(call.word("address"), min(max(call.integer("length"), 0), _MAX_ADDRESS))


def _destinations(call: Call) -> Iterator[bytes]:
    if call.word("address"):
        yield _address(call)
    for i in range(call.integer("count", 1) if call.has("messages") else 0):
        address, length = struct.unpack("PI", call.thread.read(call.word("messages") + i * _MESSAGE_SIZE, 12))
        if address:
            yield call.thread.read(address, min(length, _MAX_ADDRESS))


def _redirect(call: Call, address: bytes) -> None:
    call.point_at("address", address)
    call.set_word("length", len(address))


def _family(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def _unix_name(address: bytes) -> str:
    """An abstract name has @ for its zeros, as in /proc/net/unix."""
    name = address[2:]
    return os.fsdecode(name.replace(b"\0", b"@") if name.startswith(b"\0") else name.partition(b"\0")[0])


def _unix_address(path: str) -> bytes:
    return struct.pack("H", socket.AF_UNIX) + os.fsencode(path) + b"\0"


def _host_and_port(address: bytes) -> tuple[str, int]:
    padded = address.ljust(24, b"\0")
    host = ipaddress.ip_address(padded[4:8] if _family(address) == socket.AF_INET else padded[8:24])
    return str(getattr(host, "ipv4_mapped", None) or host), int.from_bytes(padded[2:4], "big")


def _loopback_address(family: int, port: int) -> bytes:
    head = struct.pack("H", family) + port.to_bytes(2, "big")
    if family == socket.AF_INET:
        return head + socket.inet_aton("127.0.0.1") + bytes(8)
    return head + bytes(4) + socket.inet_pton(family, "::ffff:127.0.0.1") + bytes(4)


def _is_this_machine(host: str) -> bool:
    address = ipaddress.ip_address(host)
    if address.is_loopback or address.is_unspecified:
        return True
    with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
        probe.connect((host, _DNS))  # only looks up the route
        return ipaddress.ip_address(probe.getsockname()[0]) == address


def _table(name: str) -> list[list[str]]:
    file = Path("/proc/net", name)
    return [line.split() for line in os.fsdecode(file.read_bytes()).splitlines()[1:]] if file.exists() else []
