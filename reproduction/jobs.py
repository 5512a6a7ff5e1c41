"""The runs that each model needs, in the order in which they are made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from reproduction.published import TABLE_2
from reproduction.sizes import DOMAINS, MODELS, Size

BASE = "base"
PUBLIC_BASE, PUBLIC_SQUAD = "public-base", "public-SQuAD"
PUBLIC_MODELS = {
    PUBLIC_BASE: "distilbert/distilbert-base-uncased",
    PUBLIC_SQUAD: "distilbert/distilbert-base-uncased-distilled-squad",
}
PUBLIC_TASKS = ("dependencies", "srl", "entities", "relations")
TREE_TASKS = ("tree_depth", "tree_distance")
TASKS = (*TABLE_2, *TREE_TASKS)

LEXICAL = "lexical"
RANDOM_ENCODER = {"top": "top-random", "mix": "mix-random"}
"""The name of each probe when it reads the base's architecture with random weights."""

Experiment = Literal["tuning", "table_2", "trees", "rsa", "codelength"]


@dataclass(frozen=True)
class Job:
    """One run of one model."""

    model: str
    experiment: Experiment
    subject: str
    """The task, or for RSA the text."""
    probe: str
    """Such as `top`. It is empty for a run that has no probe."""
    seed: int
    overrides: tuple[str, ...]
    """All the run's settings, apart from where its models and its output lie."""

    @property
    def name(self) -> str:
        """The name of the job's record, among those of its model."""
        parts = [self.experiment, self.subject, self.probe, f"seed{self.seed}"]
        return "-".join(part for part in parts if part)

    @property
    def command(self) -> str:
        """The command that runs the job."""
        return {"tuning": "finetune", "rsa": "similarity"}.get(self.experiment, "train")


def models_of(size: Size) -> list[str]:
    """Return the models, in the order in which they are worked on."""
    return [BASE, *MODELS.values(), *(PUBLIC_MODELS if size.has_public_pair else ())]


def jobs_of(model: str, size: Size, tasks: Sequence[str] = TASKS) -> list[Job]:
    """Return a model's runs: its column of Table 2, its trees and RSA, and its codelengths."""
    if model in PUBLIC_MODELS:
        tasks = [task for task in PUBLIC_TASKS if task in tasks]
        jobs = [job for task in tasks for job in _probes(model, size, "table_2", task, "top")]
        return [*jobs, *_similarities(model, size)]

    edge_tasks = [task for task in TABLE_2 if task in tasks]
    # A mix reads every layer, so it comes first and stores what the top layer's probe needs.
    probes = ["mix", "top"]
    if model == BASE:
        probes += [LEXICAL, RANDOM_ENCODER["mix"], RANDOM_ENCODER["top"]]
    jobs = []
    for task in edge_tasks:
        for probe in probes:
            jobs += _probes(model, size, "table_2", task, probe)
    for task in TREE_TASKS:
        if task in tasks:
            jobs += _probes(model, size, "trees", task, "layerwise")
    jobs += _similarities(model, size)
    for task in edge_tasks:
        if size.mdl_tasks is None or task in size.mdl_tasks:
            jobs += _probes(model, size, "codelength", task, "mix")
    return jobs


def _probes(model: str, size: Size, experiment: Experiment, task: str, probe: str) -> Iterator[Job]:
    """Yield one probe's job for each seed."""
    mode = probe.removesuffix("-random")
    overrides = [f"task={task}", f"probe={mode}", f"data={size.data}", *size.probes]
    if experiment != "trees":
        overrides += size.edge_probes
    if experiment == "codelength":
        overrides.append(f"mdl={size.mdl_cuts}")
    if probe != mode:
        overrides.append("control=random_encoder")
    for seed in size.seeds:
        yield Job(model, experiment, task, probe, seed, (*overrides, f"seed={seed}"))


def _similarities(model: str, size: Size) -> Iterator[Job]:
    """Yield a tuned model's comparisons with its base, on Wikipedia and on its own kind of text."""
    if model in (BASE, PUBLIC_BASE):
        return
    for text in texts_of(model) if size.data == "open" else ["sample"]:
        yield Job(model, "rsa", text, "", 0, (f"text={text}", *size.similarity))


def texts_of(model: str) -> list[str]:
    """Return the general text, and the kind of text that a model was tuned on."""
    return ["wikipedia", "squad" if model == PUBLIC_SQUAD else DOMAINS[model]]
