"""The controller's cache and the relay, with real HTTP on loopback and curl as the host."""

import hashlib
import random
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from cudaup.artifacts import certificates
from cudaup.artifacts.cache import Cache
from cudaup.artifacts.relay import Relay, Response
from cudaup.artifacts.upstream import Upstream
from cudaup.errors import CudaupError

CONTENT = random.Random(0).randbytes(1 << 20)
DIGEST = hashlib.sha256(CONTENT).hexdigest()


def curl(relay, url, *options, login=None):
    proxy = f"http://{login or relay.login}@127.0.0.1:{relay.server_port}"
    command = ["curl", "-s", "-w", "%{stderr}%{http_code}", "--noproxy", "", "-x", proxy, *options]
    done = subprocess.run([*command, url], capture_output=True)
    return int(done.stderr), done.stdout


def relay_for(cache, *urls, trusted=True):
    source = Upstream(cache)
    source.allow(urls, trusted=trusted)
    return Relay(source)


def statuses(mirror):
    return [request.status for request in mirror.requests]


def test_ten_hosts_cost_one_download_and_the_next_run_only_a_question(mirror, tmp_path):
    mirror.add_file("a.deb", CONTENT)
    for expected in ([200], [200, 304]):
        cache = Cache(tmp_path)
        relays = [relay_for(cache, mirror.url) for _ in range(10)]
        with ThreadPoolExecutor(10) as pool:
            answers = set(pool.map(partial(curl, url=f"{mirror.url}/a.deb"), relays))
        assert answers == {(200, CONTENT)} and statuses(mirror) == expected

    (tmp_path / "files" / DIGEST).write_bytes(b"damaged")
    assert curl(relay_for(Cache(tmp_path), mirror.url), f"{mirror.url}/a.deb") == (200, CONTENT)


def test_any_range_gives_those_bytes(mirror, tmp_path):
    mirror.add_file("a.whl", CONTENT)
    relay, rng = relay_for(Cache(tmp_path), mirror.url), random.Random(1)
    for _ in range(5):
        first, last = sorted(rng.randrange(len(CONTENT)) for _ in "12")
        parts = {f"{first}-{last}": slice(first, last + 1), f"-{last}": slice(-last, None)}
        for wanted, part in (parts | {f"{first}-": slice(first, None)}).items():
            assert curl(relay, f"{mirror.url}/a.whl", "-r", wanted) == (206, CONTENT[part])


def test_a_cut_download_resumes_in_the_same_run_and_in_the_next(mirror, tmp_path):
    mirror.add_file("a", CONTENT)
    mirror.cut("a", times=2)
    assert Cache(tmp_path / "same").fetch(f"{mirror.url}/a", DIGEST).read_bytes() == CONTENT
    assert statuses(mirror) == [200, 206, 206]

    mirror.cut("a", times=1000)
    with pytest.raises(CudaupError, match="Could not read"):
        Cache(tmp_path).fetch(f"{mirror.url}/a")
    mirror.clear_faults()
    mirror.requests.clear()
    assert Cache(tmp_path).fetch(f"{mirror.url}/a").read_bytes() == CONTENT
    assert statuses(mirror) == [206]


def test_half_of_a_file_that_has_since_changed_is_not_joined_to_the_new_one(mirror, tmp_path):
    mirror.add_file("a", CONTENT)
    mirror.cut("a", times=1000)
    with pytest.raises(CudaupError):
        Cache(tmp_path).fetch(f"{mirror.url}/a")
    mirror.clear_faults()
    mirror.add_file("a", CONTENT[::-1])
    assert Cache(tmp_path).fetch(f"{mirror.url}/a").read_bytes() == CONTENT[::-1]


def test_a_wrong_hash_is_refused_and_not_kept(mirror, tmp_path):
    mirror.add_file("a", CONTENT)
    mirror.corrupt("a")
    with pytest.raises(CudaupError, match="expected hash"):
        Cache(tmp_path).fetch(f"{mirror.url}/a", DIGEST)
    assert not list(tmp_path.glob("files/*"))


def test_it_serves_only_its_own_host_and_that_hosts_sources(mirror, tmp_path):
    mirror.add_file("a", CONTENT)
    cache, url = Cache(tmp_path), f"{mirror.url}/a"
    ours, other = relay_for(cache, mirror.url), relay_for(cache)
    assert curl(ours, url, login=other.login)[0] == 407
    assert curl(other, url)[0] == 403 and "no source" in other.source.problems[0]
    assert curl(ours, url, "-d", "x")[0] == 501
    # A host cannot name a server on the controller as its source.
    assert curl(relay_for(cache, mirror.url, trusted=False), url)[0] == 403
    assert mirror.requests == []

    assert curl(ours, url)[0] == 200
    assert curl(relay_for(cache, mirror.url, trusted=False), url)[0] == 403


def test_one_hosts_login_fetches_nothing_for_another_and_a_listing_leads_on(tmp_path):
    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers = 200, {"Cache-Control": "max-age=600", "Content-Length": "0"}
            if "Authorization" not in self.headers:
                status, headers["WWW-Authenticate"] = 401, 'Basic realm="index"'
            elif self.path == "/old/":
                status, headers["Location"] = 302, "/new/"
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Index)
    Thread(target=server.serve_forever, daemon=True).start()
    url, cache = f"http://127.0.0.1:{server.server_port}", Cache(tmp_path)
    first, second = relay_for(cache, url), relay_for(cache, url)
    status, headers = curl(first, f"{url}/new/", "-i", "--anyauth", "-u", "a:b")
    assert status == 200 and b"Cache-Control: no-cache" in headers
    assert curl(second, f"{url}/new/")[0] == 401
    assert f"Location: {url}/new/".encode() in curl(first, f"{url}/old/", "-i", "-u", "a:b")[1]
    server.shutdown()


def test_https_is_answered_under_the_runs_own_certificate(tmp_path):
    class Echo:
        def get(self, url, headers):
            return Response.of(url.encode(), "text/plain")

    relay, url = Relay(Echo()), "https://source.invalid/a?b"
    (tmp_path / "ca.pem").write_text(certificates.authority())
    assert curl(relay, url, "--cacert", tmp_path / "ca.pem") == (200, url.encode())
    assert curl(relay, url) == (0, b"")


def test_memory_does_not_grow_with_a_files_size(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(200 << 20)
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/large"
    relay = relay_for(Cache(tmp_path / "cache"), url)
    tracemalloc.start()
    status, _ = curl(relay, url, "-o", "/dev/null")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    server.shutdown()
    assert status == 200 and peak < 5 << 20
