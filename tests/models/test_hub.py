"""Models by name, from a hub of our own on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import close_session, constants

from probing.errors import ProbingError
from probing.models.model import find_model

NAME, COMMIT = "someone/tiny", "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.split("?")[0]
        if hub.mood == "silent":
            hub.stopping.wait()
        elif hub.mood == "refusing":
            self.answer(b"", 403)
        elif "/tree/" in path:
            self.answer(b"", 404)  # As some mirrors do.
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in hub.files]
            self.answer({"id": NAME, "sha": hub.commit, "siblings": siblings})
        elif hub.mood == "gated":
            self.answer(b"", 401, {"X-Error-Code": "GatedRepo"})
        else:
            content = hub.files[path.split("/resolve/")[1].split("/", 1)[1]]
            etag = hashlib.sha256(content).hexdigest()
            self.answer(content, 200, {"ETag": etag, "X-Repo-Commit": hub.commit})

    def do_HEAD(self):
        self.do_GET()

    def do_CONNECT(self):
        self.answer(b"", 403)

    def answer(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_bert, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.mood, server.commit, server.stopping = "open", COMMIT, threading.Event()
    server.files = {path.name: path.read_bytes() for path in tiny_bert.iterdir()}
    server.files["pytorch_model.bin"] = b"the same, pickled"
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    server.url = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    close_session()
    yield server
    server.stopping.set()
    server.shutdown()
    server.server_close()
    close_session()


@pytest.mark.parametrize("mood", ["silent", "refusing", "behind a proxy"])
def test_a_cached_model_loads_when_the_hub_gives_no_answer(hub, tiny_bert, monkeypatch, mood):
    assert find_model(NAME).fingerprints == find_model(str(tiny_bert)).fingerprints
    hub.mood = mood
    monkeypatch.setattr("probing.models.hub._SECONDS_IF_CACHED", 0.2)
    if "proxy" in mood:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url.replace("http", "https"))
        monkeypatch.setenv("https_proxy", hub.url)
        monkeypatch.setenv("no_proxy", "")
        close_session()
    assert find_model(NAME).checkpoint.hub_commit == COMMIT
    if mood != "silent":
        with pytest.raises(ProbingError, match=r"403.*proxy"):
            find_model("someone/else")


def test_a_new_upload_is_noticed_and_pickles_come_only_if_there_is_nothing_else(hub):
    assert not (find_model(NAME).checkpoint.folder / "pytorch_model.bin").exists()
    hub.commit = "b" * 40
    del hub.files["model.safetensors"]
    (path,) = find_model(NAME).checkpoint.weights.paths
    assert (path.parent.name, path.name) == (hub.commit, "pytorch_model.bin")


def test_a_gated_model_says_how_to_get_access(hub):
    hub.mood = "gated"
    with pytest.raises(ProbingError, match=f"Ask for access at .*{NAME}.*hf auth login"):
        find_model(NAME)
