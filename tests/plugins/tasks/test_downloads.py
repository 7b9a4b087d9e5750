"""Downloads that go wrong, against servers on loopback."""

import json
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from spinbench import DataSource, InputError
from spinbench_plugins.tasks import uci as uci_download
from spinbench_plugins.tasks.uci import Uci
from support.files import labelled_images, write_parquet
from support.hub import python_against, serve_hub, write_card
from support.suites import write_suite

# One process reads all the sets, as importing `datasets` takes longer than everything else.
READ_SETS = """
import json, sys
from pathlib import Path
from spinbench import InputError
from spinbench_plugins.tasks.hub import HubSet

outcomes = {}
for request in sys.argv[2:]:
    name, config = request.split(":")
    wanted = HubSet(f"some/{name}", config, ["image"], ["label"], "do without")
    try:
        outcomes[request] = len(wanted.read(["test"], Path(sys.argv[1])).labels)
    except InputError as error:
        outcomes[request] = str(error)
print(json.dumps(outcomes))
"""


def read_sets(url, cache, *requests, **variables):
    done = python_against(url, "-c", READ_SETS, cache, *requests, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def write_repository(name):
    for config, rows in (("small", 3), ("large", 5)):
        for shard in range(2):
            path = f"hub/some/{name}/{config}/test-0000{shard}-of-00002.parquet"
            write_parquet(path, *labelled_images(rows, shard, (4, 4)))
    write_card(f"hub/some/{name}", {"small": ["test"], "large": ["test"]})


def test_a_busy_hub_is_retried_a_refusal_is_explained_and_its_cache_serves_offline():
    for name in ("busy", "flaky", "down", "gated"):
        write_repository(name)
    seen = set()

    def refuse(method, path):
        is_first = (method, path) not in seen
        seen.add((method, path))
        if "/down" in path or (
            is_first and path.endswith(("/flaky", "flaky/resolve/main/README.md"))
        ):
            return 503, {"Retry-After": "0"}
        if is_first and path.endswith("/busy"):
            return 429, {"Retry-After": "0"}
        if "/gated/resolve" in path:
            return 401, {"X-Error-Code": "GatedRepo"}
        return (401, {}) if "/mistyped" in path else None

    with serve_hub("hub", refuse) as hub:
        names = ("busy:small", "flaky:large", "down:small", "gated:small", "mistyped:small")
        busy, flaky, down, *refused = read_sets(hub.url, "first", *names).values()
    assert (busy, flaky) == (6, 10)
    assert "503" in down
    assert "Try again later" in down
    for message in refused:
        assert "refuses it, so the name is mistyped, or the set is gated" in message

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        found = read_sets(url, "second", "busy:small", "flaky:large", "busy:large")
    assert (found["busy:small"], found["flaky:large"]) == (6, 10)
    assert "cannot get some/busy" in found["busy:large"]


class UciHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path in self.server.altered:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"1\n")
        else:
            self.path = self.path.replace("/data/", "/")
            super().do_GET()


@pytest.fixture
def uci_server(real_data, monkeypatch):
    handler = partial(UciHandler, directory=real_data / "uci")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests, server.altered = [], set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(uci_download, "ADDRESS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(uci_download, "_RETRIES", 0)
        yield server
        server.shutdown()


def test_uci_downloads_once_what_a_local_folder_holds(cli, real_data, uci_server):
    suite = write_suite(task='{ name = "uci", dataset = "yacht" }', seeds="[0, 19]")
    downloaded = cli("prepare", suite).out
    assert downloaded == cli("prepare", suite, "--data", real_data).out
    assert len(uci_server.requests) == len(set(uci_server.requests)) == 23


@pytest.mark.parametrize("dataset", ["concrete", "energy", "wine-quality-red", "yacht"])
def test_uci_sets_have_their_checksums_and_expected_sizes(uci_server, dataset):
    task, source = Uci(dataset=dataset), DataSource(None, Path("cache"))
    size = task.expected_size()
    assert task.load("train", source).inputs.shape == (size.train_rows, *size.info.input_shape)
    assert len(task.load("test", source).targets) == size.test_rows


@pytest.mark.parametrize("file", ["data.txt", "index_test_3.txt"])
def test_an_altered_uci_download_is_refused_and_not_kept(uci_server, file):
    task, source = Uci(dataset="yacht"), DataSource(None, Path("cache"))
    uci_server.altered.add(f"/yacht/data/{file}")
    with pytest.raises(InputError, match=r"SHA256|checksum"):
        task.load("test", source)
    uci_server.altered.clear()
    assert len(task.load("test", source).targets) == 31


def test_an_unknown_uci_set_lists_the_known_ones(cli):
    error = cli.refusal("run", write_suite(task='{ name = "uci", dataset = "boat" }'))
    assert "Choose from: bostonHousing, concrete" in error


def test_a_rate_limited_hub_is_waited_for_as_long_as_it_asks():
    write_repository("limited")
    refusals = [(429, {"RateLimit": '"api";r=0;t=120'})]
    script = "import time; time.sleep = lambda seconds: print('slept', seconds)\n" + READ_SETS
    with serve_hub("hub", lambda *_: refusals.pop() if refusals else None) as hub:
        done = python_against(hub.url, "-c", script, "cache", "limited:small")
    assert done.stdout.splitlines() == ["slept 121", '{"limited:small": 6}']
    assert "121 s" in done.stderr
