"""Stands between a trial and the network. It passes on the HTTP requests that only read, and nothing else.

To see inside HTTPS it ends the connection itself, under a certificate authority that lasts as long as the trial, and
that only the trial's processes trust. It checks the real server's certificate in their place.
"""

from __future__ import annotations

import hashlib
import http.client
import os
import re
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import trustme

from torchlint.runtime.containment.protocol import Effects

_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE AWS_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT NODE_EXTRA_CA_CERTS"
).split()
_REQUEST_LINE = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r?\n")
# These ask with a POST, and change nothing: `git clone`, and the details of files on the Hugging Face Hub.
_QUERY = re.compile(r".*/git-upload-pack|/api/(models|datasets|spaces)/.+/paths-info/.+")
_TLS_HANDSHAKE = b"\x16"
_MAX_LINE, _BLOCK, _MAX_BODY = 1 << 16, 1 << 20, 1 << 24
_SECONDS_TO_SPEAK = 5  # a client that waits longer wants the server to speak first, as for SSH or MySQL
_SECONDS_TO_FINISH = 1
_REFUSAL = b"torchlint: a trial changes nothing remote\n"


@dataclass
class _Route:
    """What is known so far of where a connection leads."""

    host: str
    port: int
    tunnel: bytes = b""  # the CONNECT request, if the host is a proxy
    server_name: str | None = None  # if the connection is encrypted

    def __str__(self) -> str:
        return f"{self.server_name or self.host}:{self.port}"


class Gateway:
    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._authority = trustme.CA(organization_name="torchlint trial")
        self._servers: dict[tuple[str, int, int], socket.socket] = {}
        self._clients: set[socket.socket] = set()
        self._trusted = [path for name in _CERTIFICATE_VARIABLES if (path := os.environ.get(name))]

    def environment(self, scratch: Path) -> dict[str, str]:
        """What makes the usual HTTP clients trust the gateway."""
        certificate, wget_settings = scratch / "authority.pem", scratch / "wgetrc"
        self._authority.cert_pem.write_to_path(str(certificate))
        wget_settings.write_bytes(b"ca_certificate = " + bytes(certificate) + b"\n")
        return {
            **dict.fromkeys(_CERTIFICATE_VARIABLES, str(certificate)),
            "SYSTEM_WGETRC": str(wget_settings),
            "HF_HUB_DISABLE_XET": "1",  # plain downloads, whose files the caches can keep
        }

    def entrance(self, host: str, port: int) -> int:
        """The port on loopback that stands for a server."""
        return self._port(host, port, socket.SOCK_STREAM, self._accept)

    def sink(self, host: str, port: int) -> int:
        """The same for datagrams, which go no further. Programs also connect such a socket just to learn a route."""
        return self._port(host, port, socket.SOCK_DGRAM, self._drop)

    def finish(self) -> None:
        """Waits for what the program sent just before it ended, so that it is noted too."""
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        waiting = select.poll()
        for server in self._servers.values():
            waiting.register(server, select.POLLIN)
        quiet_rounds = 0
        while self._servers and quiet_rounds < 3 and time.monotonic() < deadline:
            quiet_rounds = 0 if self._clients or waiting.poll(0) else quiet_rounds + 1
            time.sleep(0.01)

    def _port(self, host: str, port: int, kind: int, serve: Callable[[socket.socket, str, int], None]) -> int:
        if (host, port, kind) not in self._servers:
            server = self._servers[host, port, kind] = socket.socket(socket.AF_INET, kind)
            server.bind(("127.0.0.1", 0))
            if kind == socket.SOCK_STREAM:
                server.listen()
            threading.Thread(target=serve, args=(server, host, port), daemon=True).start()
        return int(self._servers[host, port, kind].getsockname()[1])

    def _drop(self, server: socket.socket, host: str, port: int) -> None:
        while True:
            server.recv(1)
            self._effects.refuse(f"a datagram to {host}:{port}")

    def _accept(self, server: socket.socket, host: str, port: int) -> None:
        while True:
            self._clients.add(client := server.accept()[0])
            threading.Thread(target=self._serve, args=(client, _Route(host, port)), daemon=True).start()

    def _serve(self, client: socket.socket, route: _Route) -> None:
        # A server that can't be reached shows to the program as a connection that breaks.
        with ExitStack() as connections, suppress(OSError, ValueError, http.client.HTTPException):
            connections.callback(self._clients.remove, client)
            connections.enter_context(client).settimeout(_SECONDS_TO_SPEAK)
            try:
                self._read_request(client, route, connections)
            except ssl.SSLCertVerificationError as error:
                self._effects.refuse(f"a connection to {route}: {error.verify_message}")

    def _read_request(self, client: socket.socket, route: _Route, connections: ExitStack) -> None:
        try:
            if not (first := client.recv(1, socket.MSG_PEEK)):
                return
            if first == _TLS_HANDSHAKE:
                client = connections.enter_context(self._decrypt(client, route))
            stream = connections.enter_context(client.makefile("rb"))
            line = stream.readline(_MAX_LINE)
        except (TimeoutError, ssl.SSLError):
            line = b"?"
        if not (request := _REQUEST_LINE.fullmatch(line)):
            if line:
                self._effects.refuse(f"a connection to {route} that can't be told to be a download")
            return
        client.settimeout(None)
        method, target = request[1].decode(), request[2].decode("latin-1")
        headers = http.client.parse_headers(stream)
        if method == "CONNECT" and not (route.tunnel or route.server_name):
            route.tunnel = _head(line, headers)
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            self._read_request(client, route, connections)
            return
        body = stream.read(min(int(headers.get("Content-Length", 0)), _MAX_BODY))
        path = urlsplit(target).path
        is_reading = method in ("GET", "HEAD", "OPTIONS") and not body
        is_query = method == "POST" and _QUERY.fullmatch(path)
        if (is_reading or is_query) and not (headers["Transfer-Encoding"] or headers["Upgrade"]):
            server = self._connect(route, connections)
            server.sendall(_head(line, headers, closes=True) + body)
            self._relay_response(server, client)
        else:
            # The query is left out, since it often holds a credential.
            self._effects.refuse(f"an upload: {method} {headers.get('Host', route)}{path}")
            client.sendall(b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n" + _REFUSAL)

    def _decrypt(self, client: socket.socket, route: _Route) -> ssl.SSLSocket:
        def choose_certificate(connection: ssl.SSLSocket, name: str | None, _: ssl.SSLContext) -> None:
            tunnel_host = urlsplit(f"//{route.tunnel.split()[1].decode()}").hostname if route.tunnel else None
            route.server_name = name or tunnel_host or route.host
            own = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._authority.issue_cert(route.server_name).configure_cert(own)
            connection.context = own

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback = choose_certificate  # type: ignore[assignment]
        return context.wrap_socket(client, server_side=True)

    def _connect(self, route: _Route, connections: ExitStack) -> socket.socket:
        server = connections.enter_context(socket.create_connection((route.host, route.port)))
        if route.tunnel:
            server.sendall(route.tunnel)
            with server.makefile("rb", buffering=0) as reply:
                if reply.readline(_MAX_LINE).split()[1:2] != [b"200"]:
                    raise ConnectionRefusedError
                http.client.parse_headers(reply)
        if route.server_name is None:
            return server
        context = ssl.create_default_context()
        for path in self._trusted:
            with suppress(OSError):
                context.load_verify_locations(path)
        return connections.enter_context(context.wrap_socket(server, server_hostname=route.server_name))

    def _relay_response(self, server: socket.socket, client: socket.socket) -> None:
        """One request for each connection, so that nothing more from the client ever gets through."""
        digest = hashlib.sha256()
        with server.makefile("rb") as stream:
            if not (status := stream.readline(_MAX_LINE)):
                return
            headers = http.client.parse_headers(stream)
            client.sendall(_head(status, headers, closes=True))
            left = int(headers.get("Content-Length", -1))
            for block in iter(partial(stream.read1, _BLOCK), b""):
                digest.update(block)
                left -= len(block)
                if not left:  # noted first, since the program may end as soon as it has the last byte
                    self._effects.downloads.append(digest.hexdigest())
                client.sendall(block)


def _head(first_line: bytes, headers: http.client.HTTPMessage, closes: bool = False) -> bytes:
    fields = [(name, value) for name, value in headers.items() if not (closes and name.lower() == "connection")]
    text = "".join(f"{name}: {value}\r\n" for name, value in fields + [("Connection", "close")] * closes)
    return first_line + text.encode("latin-1") + b"\r\n"
