"""Small runs that between them do all that a fault could interrupt."""

import random
import shutil
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest
from transformers import AutoModelForSequenceClassification

from tests.faults.harness import Running, scores
from tests.faults.small_runs import skip_rendering, use_corpus, use_two_workers
from tests.support.chat_models import labelled_conversations, save_forgetful_tuning
from tests.support.corpus_server import CorpusServer, write_manifest
from tests.support.models import save_tuned
from tests.support.reading import write_jsonl
from tests.support.trainings import general_file, sentences

collect_ignore = ["preload.py"]  # Importing it changes the process, so only the fork server does.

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


@dataclass(frozen=True)
class Scenario:
    command: str
    arguments: tuple[str, ...]
    setup: tuple = ()
    uninterrupted: Running | None = None

    def start(self, *more, folder=".", faults=()):
        arguments = (*self.arguments, "logger=none", "precision=32", *more)
        return Running(self.command, *arguments, folder=folder, faults=(*self.setup, *faults))

    def run_in(self, folder, *more):
        return replace(self, uninterrupted=self.start(*more, folder=folder).succeeded())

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
    write_manifest(manifests / "toy.tsv", contents)
    with CorpusServer() as server:
        server.files = {f"/toy/{name}": content for name, content in contents.items()}
        server.chunk, server.pause = 1000, 0.004
        setup = partial(use_corpus, f"{server.url}/toy", manifests)
        small = ("recipe.max_steps=20", "recipe.warmup_steps=2", "probe.projection=16")
        run = ("task=relations", "data=open", "mdl.sizes=[20,80]", f"model.path={tiny_bert}")
        yield Scenario("train", (*run, *small), (setup,)).run_in(tmp_path_factory.mktemp("probe"))


@pytest.fixture(scope="session")
def tuning(tiny_bert, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the faults are Linux's")
    small = ("data.limit=24", "training.batch_size=8", "training.checkpoint_minutes=0")
    run = ("downstream=dep", "data=sample", "training.epochs=2", f"model.path={tiny_bert}")
    return Scenario("finetune", (*run, *small)).run_in(tmp_path_factory.mktemp("tuning"))


@pytest.fixture(scope="session")
def tuned(tiny_bert, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the faults are Linux's")
    folder = tmp_path_factory.mktemp("tuned")
    return save_tuned(tiny_bert, folder, AutoModelForSequenceClassification)


@pytest.fixture(scope="session")
def locating(tiny_bert, tuned, tmp_path_factory):
    run = (f"base={tiny_bert}", f"tuned={tuned}", "text=sample", "data.limit=150")
    return Scenario("locate", run).run_in(tmp_path_factory.mktemp("locating"))


@pytest.fixture(scope="session")
def erasing(tuned, tmp_path_factory):
    small = ("data.limit=60", "intervention.draws=2", "behaviour.texts=20", "head.C=1")
    run = (f"model.path={tuned}", "task=pos", "data=sample")
    return Scenario("intervene", (*run, *small)).run_in(tmp_path_factory.mktemp("erasing"))


@pytest.fixture(scope="session")
def solving(tiny_bert, tuned, tmp_path_factory):
    run = (f"model.path={tiny_bert}", f"transfer.models={tuned}", "task=pos", "head=ridge")
    small = ("data=sample", "data.limit=60")
    return Scenario("train", (*run, *small)).run_in(tmp_path_factory.mktemp("solving"))


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """Return a folder with a chat model, its tuning, general text and labelled conversations."""
    if sys.platform != "linux":
        pytest.skip("the faults are Linux's")
    folder = tmp_path_factory.mktemp("chat")
    save_forgetful_tuning(folder / "base", folder / "tuned", sentences())
    general_file(folder)
    write_jsonl(folder / "messages.jsonl", labelled_conversations())
    return folder


def comparing(chat):
    models = (f"base={chat}/base", f"tuned={chat}/tuned")
    return (*models, f"data.test={chat}/messages.jsonl", f"text={chat}/general.txt")


@pytest.fixture(scope="session")
def diffing(chat, tmp_path_factory):
    run = (*comparing(chat), "data=sample", "pairs=2", "samples=2", "sample_tokens=5")
    return Scenario("diff", run).run_in(tmp_path_factory.mktemp("diffing"))


@pytest.fixture(scope="session")
def repairing(chat, tmp_path_factory):
    run = (*comparing(chat), "data.limit=20", "keep=0.5")
    scenario = Scenario("repair", run).run_in(tmp_path_factory.mktemp("repairing"))
    assert list(scenario.uninterrupted.folder.glob("outputs/runs/*/*/model.safetensors"))
    return scenario


@pytest.fixture(scope="session")
def flagging(chat, tmp_path_factory):
    run = (f"model.path={chat}/tuned", "task=custom", f"data.train={chat}/messages.jsonl")
    probe = ("head=logistic", "head.C=1", "pooler=tokens", "head.fpr=0.1")
    return Scenario("train", (*run, *probe)).run_in(tmp_path_factory.mktemp("flagging"))


@pytest.fixture(scope="session")
def studying(chat, tmp_path_factory):
    """The uninterrupted study runs one job at a time, which must give the same scores."""
    models = (f"base={chat}/base", f"tuned={chat}/tuned", f"conversations={chat}/messages.jsonl")
    probes = ("tasks=[pos]", "overrides=['head=ridge']", "mdl_tasks=0", "data.limit=30")
    small = ("size=chat", "data=sample", "diff_texts=10", "diff_conversations=10", "diff_pairs=0")
    run = (*models, *probes, *small, "similarity_overrides=['tokens=100']")
    scenario = Scenario("study", run, (use_two_workers, skip_rendering))
    return scenario.run_in(tmp_path_factory.mktemp("studying"), "launcher=basic")
