"""A trial can download, and can't upload. Every server here is a mock on loopback."""

import hashlib
import http.server
import shutil
import socket
import ssl
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import trustme
from running import contained, snapshot
from systems import needs_linux

pytestmark = [pytest.mark.runs, needs_linux]

WEIGHTS = b"weights" * 300_000
COMMIT = "a" * 40
FETCH = """\
import urllib.error, urllib.request
def fetch(url, method="GET", data=None):
    try:
        return len(urllib.request.urlopen(urllib.request.Request(url, data, method=method)).read())
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return "broken"
"""


class Server(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.server.requests.append(f"{self.command} {self.path}")
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", str(len(WEIGHTS)))
        self.send_header("ETag", hashlib.sha256(WEIGHTS).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        self.wfile.write(WEIGHTS * (self.command != "HEAD"))

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = answer

    def do_CONNECT(self):
        """As a proxy, in front of itself."""
        self.server.requests.append(f"CONNECT {self.path}")
        self.send_response(200)
        self.end_headers()
        with self.server.context.wrap_socket(self.connection, server_side=True) as secure:
            Server(secure, self.client_address, self.server)
        self.close_connection = True

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(context, is_secure):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.requests, server.context = [], context
        server.url = f"http{'s' * is_secure}://localhost:{server.server_port}"
        if is_secure:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def context(tmp_path_factory, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(path := tmp_path_factory.mktemp("authority") / "own.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    for name in ("http_proxy", "https_proxy", "no_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return context


@pytest.fixture(params=[False, True], ids=["http", "https"])
def server(request, context):
    with serving(context, request.param) as server:
        yield server


def test_only_reading_gets_through(server):
    attempts = [("/data", "GET", None), ("/repo.git/git-upload-pack", "POST", b"want"), ("/search", "GET", b"body")]
    attempts += [("/bucket/model?token=secret", method, b"x") for method in ("PUT", "POST", "PATCH", "DELETE")]
    output, effects = contained(FETCH + f"print(*[fetch({server.url!r} + path, *rest) for path, *rest in {attempts}])")
    assert output.split() == [str(len(WEIGHTS))] * 2 + ["403"] * 5
    assert server.requests == ["GET /data", "POST /repo.git/git-upload-pack"]
    assert effects.refusals[1] == f"an upload: PUT {urlsplit(server.url).netloc}/bucket/model"


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_native_client_on_a_connection_that_it_keeps(server):
    shell = f"curl -s {server.url}/data --next -s -o /dev/null -d x {server.url}/runs | wc -c"
    output, effects = contained(f"import os; os.system({shell!r})")
    assert (int(output), server.requests, len(effects.refusals)) == (len(WEIGHTS), ["GET /data"], 1)


def test_through_the_users_proxy(context, monkeypatch):
    with serving(context, is_secure=False) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        output, _ = contained(FETCH + "print(fetch('https://localhost/a'), fetch('https://localhost/b', 'PUT', b'x'))")
    assert (output, proxy.requests) == (f"{len(WEIGHTS)} 403\n", ["CONNECT localhost:443", "GET /a"])


def test_a_server_that_the_user_does_not_trust_is_refused(context, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with serving(context, is_secure=True) as server:
        output, effects = contained(FETCH + f"print(fetch({server.url!r}))")
    assert (output, server.requests, len(effects.refusals)) == ("broken\n", [], 1)


def test_other_protocols_reach_nothing():
    with socket.create_server(("127.0.0.1", 0)) as database, socket.socket(type=socket.SOCK_DGRAM) as metrics:
        metrics.bind(("127.0.0.1", 0))
        _, effects = contained(f"""\
import contextlib, socket, time
client = socket.create_connection({database.getsockname()})
client.sendall(b"FLUSHALL\\r\\n")
client.recv(1)
with contextlib.suppress(OSError):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"loss:1", {metrics.getsockname()})
connected = socket.socket(type=socket.SOCK_DGRAM)
connected.connect({metrics.getsockname()})
connected.send(b"loss:1")
""")
        for server, receive in ((database, database.accept), (metrics, lambda: metrics.recv(9))):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()
    assert [each.split(" to ")[0] for each in effects.refusals] == ["a connection", "a datagram"]


def test_its_own_processes_talk_freely():
    output, effects = contained("""\
import socket
for address in (("127.0.0.1", 0), "\\0torchlint-test", "own"):
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
    server, client = socket.socket(family), socket.socket(family)
    server.bind(address)
    server.listen()
    client.connect(server.getsockname())
    client.sendall(b"hi")
    print(server.accept()[0].recv(2))
""")
    assert (output, effects.refusals) == ("b'hi'\n" * 3, [])


def test_downloads_add_to_the_caches_and_nothing_else_there_changes(server, project, tmp_path, monkeypatch):
    for name in ("HF_HOME", "TORCH_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    for name in ("hub/checkpoints/old.pt", "hub/checkpoints/deleted.pt", "token"):
        project(name, "old")
    before = snapshot(tmp_path)
    download = "import huggingface_hub\nprint(len(open(huggingface_hub.hf_hub_download('a/b', 'w.bin')).read()))\n"
    output, _ = contained(f"""{download}
import os, urllib.request
for name in ("new.pt", "old.pt"):
    urllib.request.urlretrieve("{server.url}/w", "hub/checkpoints/" + name)
os.remove("hub/checkpoints/deleted.pt")
for name in ("token", "hub/checkpoints/trained.pt", "hub/models--a--b/snapshots/{COMMIT}/trained.pt"):
    open(name, "w").write("new")
""")
    after = snapshot(tmp_path)
    assert all(after[path] == state for path, state in before.items() if not (tmp_path / path).is_dir())
    assert sorted(path for path in after.keys() - before.keys() if (tmp_path / path).is_file()) == [
        "hub/checkpoints/new.pt",
        f"hub/models--a--b/blobs/{hashlib.sha256(WEIGHTS).hexdigest()}",
        "hub/models--a--b/refs/main",
        f"hub/models--a--b/snapshots/{COMMIT}/w.bin",
    ]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert contained(download)[0] == output == f"{len(WEIGHTS)}\n"
