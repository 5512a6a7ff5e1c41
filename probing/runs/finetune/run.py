"""Compute a fine-tuning run's result: train, score, and write the model beside the record."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from probing.downstream.answering import Answering
from probing.downstream.base_model import BaseModel
from probing.downstream.classification import Classification
from probing.downstream.parsing import Parsing
from probing.downstream.processes import run_on
from probing.downstream.task import Downstream
from probing.downstream.tuning import Tuning
from probing.encoder import lineage
from probing.encoder.alignment import load_aligner
from probing.encoder.architecture import describe
from probing.encoder.hardware import choose_device, choose_precision
from probing.errors import ProbingError
from probing.results import beside, record
from probing.results.folder import progress_path, staging
from probing.results.identity import versions
from probing.results.record import Record
from probing.runs.finetune.finetune import FinetuneInputs
from probing.runs.keeping import Job

_TASKS: dict[str, type[Downstream[Any]]] = {
    "mnli": Classification,
    "squad": Answering,
    "dep": Parsing,
}


def prepare_task(inputs: FinetuneInputs) -> Downstream[Any]:
    settings, checkpoint = inputs.settings, inputs.checkpoint
    base = BaseModel(checkpoint, settings.freeze, settings.truncate, settings.eval_only)
    aligner = load_aligner(checkpoint, describe(checkpoint), settings.model.max_length)
    if (wanted := settings.downstream.max_length or aligner.max_length) > aligner.max_length:
        message = f"the model reads at most {aligner.max_length} pieces, not {wanted}."
        inputs.notes.add("max_length", message)
    aligner = aligner.reaching(wanted)
    kind = _TASKS[settings.downstream.name]
    return kind(inputs.corpus, settings.downstream, base, aligner, inputs.notes)


def run_finetuning(inputs: FinetuneInputs, job: Job) -> Record:
    settings, trainer = inputs.settings, inputs.settings.trainer
    device = choose_device(trainer.accelerator)
    if device.type == "cuda" and trainer.devices > (gpus := torch.cuda.device_count()):
        raise ProbingError(f"trainer.devices={trainer.devices}, but PyTorch sees {gpus} GPU(s).")
    task, precision = prepare_task(inputs), choose_precision(settings.precision, device)
    result: Record = _heading(inputs, job.run_id, task) | {"precision": precision}
    job.tracker.start(result)
    scratch = progress_path(job.folder)

    with staging(job.folder) as staged:
        output = None if settings.eval_only else staged / _model_name(inputs)
        tuning = Tuning(
            task,
            settings.training,
            settings.seed,
            device,
            trainer.devices,
            trainer.threads,
            precision,
            scratch,
            output,
        )
        tuned = run_on(trainer.devices, device, tuning, job.tracker.log)
        splits = inputs.corpus.scored
        result["metrics"] = {split: tuned.scored[split].metrics() for split in splits}
        result["baseline"] = {split: task.baseline(split).metrics() for split in splits}
        result["baseline_rule"] = task.baseline_rule
        result["checkpoint"] = str(inputs.checkpoint.folder)
        if output:
            result["training"] = tuned.training
            result["checkpoint"] = str(job.folder.resolve() / output.name)
            result["fingerprints"]["tuned_weights"] = _finish_model(output, inputs, result)
        for split in splits:
            beside.write_predictions(staged, split, tuned.scored[split].lines)
        beside.write_counts(staged, {split: tuned.scored[split].counts for split in splits})
        result |= {"notes": inputs.notes.entries, **job.cost(tuned.encoded_pieces)}
        return record.write(staged, result)


def _heading(inputs: FinetuneInputs, run_id: str, task: Downstream[Any]) -> Record:
    source, splits = inputs.corpus.source, inputs.corpus.splits
    sizes = {name: len(items) for name, items in splits.items()}
    words = inputs.settings.downstream.name == "dep"
    return {
        "kind": "finetune",
        "run_id": run_id,
        "config": asdict(inputs.settings),
        "fingerprints": inputs.fingerprints,
        "versions": versions("finetune"),
        "data": {
            "corpus": source.name,
            "description": source.description,
            "is_part": source.is_part,
            "labels": task.labels,
            "sentences": sizes,
            "targets": {n: sum(len(x.words) for x in splits[n]) for n in splits}
            if words
            else sizes,
        },
    }


def _model_name(inputs: FinetuneInputs) -> str:
    """The folder's name becomes the model's label in every later table, so it says what it is."""
    settings, source = inputs.settings, inputs.corpus.source
    parts = [
        re.sub(r"[^A-Za-z0-9_.]+", "-", str(settings.model.label))[:100].strip("-.") or "model"
    ]
    parts += [settings.downstream.name]
    parts += ["sample"] if source.name == "sample" else ["part"] if source.is_part else []
    extras = {
        "freeze": settings.freeze,
        "truncate": settings.truncate,
        "seed": settings.seed or None,
    }
    parts += [f"{key}{n}" for key, n in extras.items() if n is not None]
    return "-".join([*parts, inputs.run_id[:4]])  # Runs differ in more than a name can say.


def _finish_model(folder: Path, inputs: FinetuneInputs, result: Record) -> str:
    """Add the tokenizer, without the options that alignment loads it with, and the lineage."""
    settings, checkpoint = inputs.settings, inputs.checkpoint
    AutoTokenizer.from_pretrained(
        checkpoint.tokenizer_folder, trust_remote_code=checkpoint.trust_remote_code
    ).save_pretrained(folder)
    base = {"path": settings.model.path, "label": settings.model.label}
    return lineage.write(
        folder,
        {
            "base": base | {"weights": checkpoint.weights_fingerprint},
            "downstream": settings.downstream.name,
            "data": {key: result["data"][key] for key in ("corpus", "description", "is_part")}
            | {"seed": settings.data.seed},
            **{key: getattr(settings, key) for key in ("freeze", "truncate", "seed")},
            **{key: result[key] for key in ("run_id", "metrics")},
        },
    )
