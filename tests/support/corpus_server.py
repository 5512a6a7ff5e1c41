"""A stand-in for GitHub on loopback, with its rate limit and with faults on demand.

By hand: python -m tests.support.corpus_server CORPORA_FOLDER --allow 60
"""

import argparse
import gzip
import hashlib
import io
import tarfile
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from probing.data.corpora import catalog


@dataclass(frozen=True)
class Request:
    path: str
    status: int


def write_manifest(path, contents):
    rows = (f"{name}\t{len(x)}\t{hashlib.sha256(x).hexdigest()}\n" for name, x in contents.items())
    Path(path).write_text("".join(rows))


def pack(members):
    """A tar.gz of (name or TarInfo, bytes or Path) pairs, with a global header as git writes."""
    packed = io.BytesIO()
    with tarfile.open(
        fileobj=packed, mode="w:gz", compresslevel=1, pax_headers={"comment": "a commit"}
    ) as tar:
        for name, source in members:
            member, content = (
                tarfile.TarInfo(name) if isinstance(name, str) else name,
                _read(source),
            )
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _read(source):
    if isinstance(source, Path):
        return source.read_bytes()
    return source() if callable(source) else source


class CorpusServer(ThreadingHTTPServer):
    """Serves `files` inside a `with` block. Each request takes the next of its path's `faults`.

    A fault is a status, (status, Retry-After), other bytes, "cut", "stall" or "silent".
    """

    request_queue_size = 64

    def __init__(self, allow=None, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files, self.redirects, self.faults = {}, {}, defaultdict(list)
        self.allow, self.retry_after = allow, 3600
        self.compresses = False
        self.chunk, self.pause = 2**16, 0
        self.requests, self.report = [], lambda request: None
        self.lock, self.closing = threading.Lock(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def publish(self, corpus, contents):
        """At github.com's paths. Returns the archive's, to which a redirect leads, as there."""
        pin = corpus.pin()
        raw = PurePosixPath("/", pin.repository, "raw", pin.commit, pin.path)
        if corpus.is_packed:
            path, top = str(raw), PurePosixPath(corpus.name)
        else:
            path = f"/codeload/{pin.repository}/tar.gz/{pin.commit}"
            top = PurePosixPath(f"{pin.repository.split('/')[1]}-{pin.commit}", pin.path)
            self.redirects[f"/{pin.repository}/archive/{pin.commit}.tar.gz"] = path
            self.files |= {str(raw / name): source for name, source in contents.items()}
        members = [(str(top / name), contents[name]) for name in sorted(contents)]
        self.files[path] = cache(partial(pack, members))
        return path


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # A client may leave at any moment.
            super().handle()

    def do_CONNECT(self):
        """As a proxy, it refuses."""
        with self.server.lock:
            self._begin(403, {}, b"")

    def do_GET(self):
        server, self.path = self.server, unquote(self.path)
        with server.lock:
            fault = server.faults[self.path].pop(0) if server.faults[self.path] else None
            if server.allow is not None and len(server.requests) >= server.allow:
                fault = (429, server.retry_after)
            if fault != "silent":
                body = self._begin(*self._answer(fault))
        if fault in ("cut", "stall", "silent"):
            self.close_connection = True
            body = b"" if fault == "silent" else body[: len(body) // 2]
        for at in range(0, len(body), server.chunk):
            self.wfile.write(body[at : at + server.chunk])
            server.closing.wait(server.pause)
        if fault in ("stall", "silent"):
            server.closing.wait()

    def _answer(self, fault):
        server = self.server
        if isinstance(fault, int):
            return fault, {}, b""
        if isinstance(fault, tuple):
            return fault[0], {"Retry-After": fault[1]}, b""
        if self.path in server.redirects:
            return 302, {"Location": server.redirects[self.path]}, b""
        if self.path not in server.files:
            return 404, {}, b""
        body = fault if isinstance(fault, bytes) else _read(server.files[self.path])
        if server.compresses and "gzip" in self.headers.get("Accept-Encoding", ""):
            return 200, {"Content-Encoding": "gzip"}, gzip.compress(body, 1)
        return 200, {}, body

    def _begin(self, status, headers, body):
        self.server.requests.append(Request(self.path, status))
        self.server.report(self.server.requests[-1])
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


def publish_folder(server, folder):
    """Every corpus of the catalog that the folder has. Returns their names."""
    names = []
    for corpus in vars(catalog).values():
        if isinstance(corpus, catalog.OpenCorpus) and (root := folder / corpus.name).is_dir():
            paths = (path for path in root.rglob("*") if path.is_file())
            moved = {file.path: file.upstream for file in corpus.files() if file.upstream}
            files = {path.relative_to(root).as_posix(): path for path in paths}
            server.publish(corpus, {moved.get(name, name): path for name, path in files.items()})
            names.append(corpus.name)
    return names


def main():
    parser = argparse.ArgumentParser(description="Serve a folder of corpora as GitHub does.")
    parser.add_argument("folder", type=Path, metavar="CORPORA_FOLDER")
    parser.add_argument("--allow", type=int, help="answer 429 after this many requests")
    parser.add_argument("--retry-after", type=int, default=3600, help="the seconds a 429 asks for")
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    options = parser.parse_args()
    with CorpusServer(options.allow, options.port) as server, suppress(KeyboardInterrupt):
        if not (names := publish_folder(server, options.folder)):
            parser.error(f"{options.folder} holds no corpus of the catalog")
        server.retry_after = options.retry_after
        server.report = lambda r: print(f"# {len(server.requests)} {r.status} {r.path}", flush=True)
        print(f"# Serving {', '.join(names)}. Ctrl-C ends it.")
        print(f"export PROBING_GITHUB_MIRROR={server.url}", flush=True)
        server.closing.wait()


if __name__ == "__main__":
    main()
