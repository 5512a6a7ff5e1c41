"""A fine-tuning run: name it, and find its result or compute it."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path

from probing import fingerprints
from probing.downstream.corpus import DownstreamCorpus, Loader
from probing.downstream.options import PARSER_FILE
from probing.encoder import lineage
from probing.encoder.checkpoint import Checkpoint
from probing.errors import ProbingError
from probing.results.identity import name_of
from probing.results.record import Record
from probing.runs.finetune.settings import FinetuneSettings
from probing.runs.keeping import Job, Outcome, find_or_compute
from probing.terminal import Notes, messages


@dataclass(frozen=True)
class FinetuneInputs:
    settings: FinetuneSettings
    corpus: DownstreamCorpus
    checkpoint: Checkpoint
    notes: Notes

    @property
    def fingerprints(self) -> dict[str, str]:
        found = {
            "data": self.corpus.fingerprint,
            "weights": self.checkpoint.weights_fingerprint,
            "tokenizer": self.checkpoint.tokenizer_fingerprint,
        }
        if self.settings.eval_only and self.settings.downstream.name == "dep":
            if not (head := self.checkpoint.folder / PARSER_FILE).is_file():
                raise ProbingError(
                    f"{self.checkpoint.name} has no {PARSER_FILE}, so it is no parser. "
                    "Give a model that downstream=dep made, or leave out eval_only."
                )
            found["head"] = fingerprints.of_file(head)
        return found

    @property
    def run_id(self) -> str:
        settings = self.settings
        downstream, training = asdict(settings.downstream), asdict(settings.training)
        del downstream["columns"], training["checkpoint_minutes"], training["accumulate"]
        # Each part of a step draws its own dropout, on whichever device.
        training |= {"parts": settings.parts, "seed": settings.seed}
        return name_of(
            "finetune",
            {
                "kind": "finetune",
                "fingerprints": self.fingerprints,
                "corpus": self.corpus.source.name,
                "downstream": downstream,
                "training": None if settings.eval_only else training,
                "ablation": [settings.freeze, settings.truncate],
                "max_length": settings.model.max_length,
                "precision": settings.precision,
            },
        )


def finetune(settings: FinetuneSettings) -> Outcome:
    started, notes = time.monotonic(), Notes()
    # Only scoring needs the model first, to keep clear of what it was trained on.
    history = lineage.read(settings.model.find(), notes) if settings.eval_only else None
    corpus = Loader(settings.downstream, settings.data, notes, settings.eval_only, history).load()
    messages.print(f"Data: {corpus.source.description}")
    inputs = FinetuneInputs(settings, corpus, settings.model.find(), notes)

    def compute(job: Job) -> Record:
        from probing.runs.finetune.run import run_finetuning  # Imports torch, which takes seconds.

        return run_finetuning(inputs, job)

    prefix = f"{'evaluate' if settings.eval_only else 'finetune'}-{settings.downstream.name}"
    outcome = find_or_compute(settings, prefix, inputs.run_id, started, compute)
    if not Path(saved := outcome.record["checkpoint"]).is_dir() and not settings.eval_only:
        raise ProbingError(
            f"This run has finished, but {saved} is gone. force=true makes it again."
        )
    return outcome
