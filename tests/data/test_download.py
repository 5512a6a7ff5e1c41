"""Downloads, against a server on loopback."""

import hashlib
import io
import socket
import tarfile
import threading
from collections import defaultdict
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from probing.data.corpora import download
from probing.data.corpora.catalog import OpenCorpus
from probing.data.options import DataOptions
from probing.data.sources import load_corpus
from probing.data.task import Task
from probing.errors import ProbingError
from probing.terminal import Notes
from tests.support.reading import write

FILES = {"LICENSE": b"free", "a.txt": b"alpha" * 50_000, "deep/b.txt": b"beta"}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        name = self.path.split("/", 2)[2]
        self.server.requests.append(name)
        faults = self.server.faults[name]
        fault = faults.pop(0) if faults else None
        body = b"other" if fault == "wrong" else self.server.files.get(name, b"other")
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    served = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.files, served.faults, served.requests = dict(FILES), defaultdict(list), []
    served.url = f"http://127.0.0.1:{served.server_port}"
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.delenv("PROBING_OFFLINE")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(download, "_RETRY_WAITS", (0, 0))
    yield served
    served.shutdown()
    served.server_close()


@pytest.fixture
def toy(server):
    write("toy.tsv", "".join(f"{name}\t{len(c)}\t{sha256(c)}\n" for name, c in FILES.items()))
    return OpenCorpus("toy", f"{server.url}/toy", "Toy Licence", "Toy (2020)", manifests=Path.cwd())


def saved():
    folder = Path("corpora/toy")
    files = (p for p in folder.rglob("*") if p.is_file() and p.suffix != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_downloads_once_and_shows_licence_and_citation(server, toy, capsys):
    download.fetch(toy)
    download.fetch(toy)
    assert saved() == FILES
    assert sorted(server.requests) == sorted(FILES)
    shown = capsys.readouterr().err
    assert shown.count("Toy Licence") == shown.count("Toy (2020)") == 1


@pytest.mark.parametrize("fault", ["cut", 503, 429, "wrong"])
def test_a_passing_fault_is_retried(server, toy, fault):
    server.faults["a.txt"] = [fault, fault]
    download.fetch(toy)
    assert saved() == FILES


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("cut", "Connection broken"), (503, "503"), (404, "404"), ("wrong", "hash")],
)
def test_a_lasting_fault_leaves_no_false_file_and_the_next_run_recovers(server, toy, fault, cause):
    server.faults["a.txt"] = [fault] * 3
    with pytest.raises(ProbingError, match=cause) as raised:
        download.fetch(toy)
    assert not isinstance(raised.value, download.Unreachable)
    assert saved().items() <= {name: FILES[name] for name in ("LICENSE", "deep/b.txt")}.items()
    server.faults.clear()
    download.fetch(toy)
    assert saved() == FILES


def test_a_file_changed_on_disk_is_an_error_and_is_kept(toy):
    (download.fetch(toy) / "a.txt").write_text("edited")
    with pytest.raises(ProbingError, match=r"a\.txt: its sha256"):
        download.fetch(toy)
    assert saved()["a.txt"] == b"edited"


def test_only_pinned_members_leave_an_archive(server, toy):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name in ("LICENSE", "a.txt", "unwanted"):
            member = tarfile.TarInfo(f"release/{name}")
            member.size = len(FILES.get(name, b""))
            tar.addfile(member, io.BytesIO(FILES.get(name, b"")))
    server.files["toy.tar.gz"] = packed.getvalue()
    archive = replace(toy, url=f"{toy.url}/toy.tar.gz", archive_sha256=sha256(packed.getvalue()))
    download.fetch(archive, ("a.txt",))
    assert saved() == {name: FILES[name] for name in ("LICENSE", "a.txt")}


def test_offline_sends_nothing(server, toy, monkeypatch):
    monkeypatch.setenv("PROBING_OFFLINE", "1")
    with pytest.raises(download.Unreachable):
        download.fetch(toy)
    assert not server.requests


def test_auto_does_not_fall_back_on_a_wrong_hash(server, monkeypatch):
    monkeypatch.setenv("PROBING_CORPORA_MIRROR", server.url)
    with pytest.raises(ProbingError, match="hash"):
        load_corpus(Task("pos"), DataOptions("auto"), Notes())


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_auto_falls_back_when_no_server_answers(server, monkeypatch, listening):
    monkeypatch.setattr(download, "_SECONDS_TO_REACH", 0.3)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        monkeypatch.setenv("PROBING_CORPORA_MIRROR", f"http://127.0.0.1:{dead.getsockname()[1]}")
        assert load_corpus(Task("pos"), DataOptions("auto"), Notes()).origin.name == "sample"
