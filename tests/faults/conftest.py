"""Two small runs that between them download, encode, code, train, fine-tune and write."""

import hashlib
import random
import shutil
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.faults.harness import Running, scores
from tests.faults.small_runs import use_corpus

FILES = {
    "SemEval2010_task8_training/TRAIN_FILE.TXT": 400,
    "SemEval2010_task8_testing_keys/TEST_FILE_FULL.TXT": 60,
}
WORDS = ["cat", "dog", "the", "a", "saw", "big", "on", "it"]


def relations(count):
    draws, records = random.Random(count), []
    for number in range(count):
        first, second, *rest = draws.choices(WORDS, k=draws.randint(4, 9))
        text = f"<e1>{first}</e1> {' '.join(rest)} <e2>{second}</e2>"
        records.append(f'{number}\t"{text}"\n{"Low" if first < "d" else "High"}(e1,e2)\n\n')
    return "".join(records).encode()


class SlowFiles(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        body = relations(FILES[self.path.split("/", 2)[2]])
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            for at in range(0, len(body), 1000):
                self.wfile.write(body[at : at + 1000])
                time.sleep(0.004)

    def log_message(self, *_):
        pass


@dataclass(frozen=True)
class Scenario:
    command: str
    arguments: tuple[str, ...]
    setup: tuple = ()
    uninterrupted: Running | None = None

    def start(self, *more, folder=".", faults=()):
        arguments = (*self.arguments, "logger=none", "precision=32", *more)
        return Running(self.command, *arguments, folder=folder, faults=(*self.setup, *faults))

    def run_in(self, folder):
        return replace(self, uninterrupted=self.start(folder=folder).succeeded())

    @property
    def scores(self):
        return scores(self.uninterrupted.folder)

    def copy(self, *names, to="."):
        for name in names:
            if (source := self.uninterrupted.folder / name).exists():
                shutil.copytree(source, Path(to, name))


@pytest.fixture(scope="session")
def probe(tiny_bert, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the faults are Linux's")
    manifests = tmp_path_factory.mktemp("manifests")
    contents = {name: relations(count) for name, count in FILES.items()}
    rows = (f"{name}\t{len(x)}\t{hashlib.sha256(x).hexdigest()}\n" for name, x in contents.items())
    (manifests / "toy.tsv").write_text("".join(rows))
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowFiles) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        setup = partial(use_corpus, f"http://127.0.0.1:{server.server_port}/toy", manifests)
        small = ("recipe.max_steps=20", "recipe.warmup_steps=2", "probe.projection=16")
        run = ("task=relations", "data=open", "mdl.sizes=[20,80]", f"model.path={tiny_bert}")
        yield Scenario("train", (*run, *small), (setup,)).run_in(tmp_path_factory.mktemp("probe"))
        server.shutdown()


@pytest.fixture(scope="session")
def tuning(tiny_bert, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the faults are Linux's")
    small = ("data.limit=24", "training.batch_size=8", "training.checkpoint_minutes=0")
    run = ("downstream=dep", "data=sample", "training.epochs=2", f"model.path={tiny_bert}")
    return Scenario("finetune", (*run, *small)).run_in(tmp_path_factory.mktemp("tuning"))
