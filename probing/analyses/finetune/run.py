"""Compute a fine-tuning run's result: train, score, and write the model beside the record."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from probing.analyses.analysis import Inputs, Job
from probing.analyses.downstream.answering import Answering
from probing.analyses.downstream.base_model import BaseModel, tuning_precision
from probing.analyses.downstream.classification import Classification
from probing.analyses.downstream.parsing import Parsing
from probing.analyses.downstream.task import Downstream
from probing.analyses.finetune.processes import run_on
from probing.analyses.finetune.result import FinetuneResult, FinetuneSetup, series_beside
from probing.analyses.finetune.tuning import Tuner, series_steps
from probing.data.corpus import Corpus
from probing.errors import ProbingError
from probing.metrics.intervals import intervals_of
from probing.models import lineage
from probing.models.hardware import announce, choose_device
from probing.models.tokenizer import load_tokenizer
from probing.runs import record
from probing.store.frozen import EncoderChoice

FinetuneInputs = Inputs[FinetuneSetup, Corpus]

_TASKS: dict[str, type[Downstream[Any]]] = {
    "mnli": Classification,
    "squad": Answering,
    "dep": Parsing,
}


def prepare_task(inputs: FinetuneInputs) -> Downstream[Any]:
    """The data as the model's inputs. No weights are loaded yet."""
    settings, (model,) = inputs.setup.config, inputs.models
    if model.edits:  # The settings have refused all others.
        raise ProbingError(f"{model.name} is an adapter. Merge it with peft, and give the result.")
    base = BaseModel(model.checkpoint, settings.freeze, settings.truncate, settings.eval_only)
    aligner = EncoderChoice(model, notes=inputs.notes).aligner(settings.model.max_length)
    if (wanted := settings.downstream.max_length or aligner.max_length) > aligner.max_length:
        message = f"the model reads at most {aligner.max_length} pieces, not {wanted}."
        inputs.notes.add("max_length", message)
    kind = _TASKS[settings.downstream.name]
    return kind(inputs.corpus, settings.downstream, base, aligner.reaching(wanted), inputs.notes)


def compute(inputs: FinetuneInputs, job: Job) -> FinetuneResult:
    """A whole run."""
    setup, settings, splits = inputs.setup, inputs.setup.config, inputs.corpus.scored
    trainer = settings.trainer
    device = choose_device(trainer.accelerator, inputs.notes)
    if device.type == "mps" and trainer.devices > 1:  # Apple's GPU takes one process.
        device = choose_device("cpu")
    if device.type == "cuda" and trainer.devices > (gpus := torch.cuda.device_count()):
        raise ProbingError(f"trainer.devices={trainer.devices}, but PyTorch sees {gpus} GPU(s).")
    task = prepare_task(inputs)
    choice = EncoderChoice(inputs.models[0], settings.precision, device.type, inputs.notes)
    announce(device, precision := tuning_precision(choice), inputs.notes)

    with job.files() as folder:
        output = None if settings.eval_only else folder / _model_name(setup, job.run_id)
        tuner = Tuner(
            task,
            settings.training,
            settings.seed,
            device,
            trainer.devices,
            trainer.threads,
            precision,
            job.scratch,
            output,
        )
        tuned = run_on(trainer.devices, device, tuner, job.log)
        metrics = {split: tuned.scored[split].metrics() for split in splits}
        made: dict[str, Any] = {"checkpoint": str(inputs.models[0].checkpoint.folder)}
        if output:
            weights = _finish_model(output, inputs, job.run_id, metrics)
            for step in series_steps(tuned.training.steps, settings.training.series or 0):
                name = f"checkpoint-{step}"
                saved = shutil.copytree(job.scratch / name, series_beside(output) / name)
                _finish_model(saved, inputs, job.run_id, {}, step)
            made = {
                "training": tuned.training,
                "checkpoint": str(job.folder.resolve() / output.name),
                "fingerprints": setup.fingerprints | {"tuned_weights": weights},
            }
        for split in splits:
            record.write_predictions(folder, split, tuned.scored[split].lines)
        counts = {
            split: {**tuned.scored[split].counts, "unit_of": inputs.corpus.splits[split].unit_of}
            for split in splits
        }
        record.write_counts(folder, counts)
    intervals = intervals_of(setup.all_metrics, counts)
    baseline = {split: task.baseline(split).metrics() for split in splits}
    return job.result(
        FinetuneResult,
        precision,
        tuned.encoded_pieces,
        data=replace(setup.data, labels=task.labels),
        metrics=metrics,
        intervals=intervals,
        baseline=baseline,
        baseline_rule=task.baseline_rule,
        **made,
    )


def _model_name(setup: FinetuneSetup, run_id: str) -> str:
    """The folder's name becomes the model's label in every later table, so it says what it is."""
    settings, data = setup.config, setup.data
    label = re.sub(r"[^A-Za-z0-9_.]+", "-", str(settings.model.label))[:100].strip("-.")
    parts = [label or "model", setup.task_name]
    parts += ["sample"] if data.corpus == "sample" else ["part"] if data.is_part else []
    extras = setup.ablations | {"seed": settings.seed or None}
    parts += [f"{key}{n}" for key, n in extras.items() if n is not None]
    return "-".join([*parts, run_id[:4]])  # Runs differ in more than a name can say.


def _finish_model(
    folder: Path,
    inputs: FinetuneInputs,
    run_id: str,
    metrics: dict[str, dict[str, float]],
    step: int | None = None,
) -> str:
    """Add the tokenizer, without the options that alignment loads it with, and the lineage."""
    settings, data, (model,) = inputs.setup.config, inputs.setup.data, inputs.models
    load_tokenizer(model.checkpoint, inputs.notes).save_pretrained(folder)
    saved = lineage.fingerprints_of(folder)
    history = lineage.Lineage(
        weights=saved["weights"],
        tokenizer=saved["tokenizer"],
        base=lineage.Base(settings.model.path, settings.model.label, model.fingerprint),
        downstream=settings.downstream.name,
        data=lineage.TuningData(data.corpus, data.description, data.is_part, settings.data.seed),
        freeze=settings.freeze,
        truncate=settings.truncate,
        seed=settings.seed,
        run_id=run_id,
        metrics=metrics,
        step=step,
    )
    lineage.write(folder, history)
    return history.weights
