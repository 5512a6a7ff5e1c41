"""A fine-tuning run from top to bottom: train, score, and write the model beside the record."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import torch

from probing.analyses.analysis import Inputs, Job
from probing.analyses.finetune.callbacks import series_steps
from probing.analyses.finetune.evaluation import Evaluation, metrics_from
from probing.analyses.finetune.processes import run_on_devices
from probing.analyses.finetune.result import FinetuneResult, FinetuneSetup, series_beside
from probing.analyses.finetune.settings import DeviceOptions
from probing.analyses.finetune.task import DownstreamTask, prepare_task
from probing.analyses.finetune.tuning import Tuner
from probing.data.corpus import Corpus
from probing.errors import ProbingError
from probing.metrics.intervals import intervals_of
from probing.models import lineage
from probing.models.hardware import announce, choose_device
from probing.models.heads.head import LabelHead
from probing.models.heads.label_order import check_label_order, decisions_of
from probing.models.numerics import Bf16Failure
from probing.models.tokenizer import load_tokenizer
from probing.runs import record
from probing.store.encoder_choice import EncoderChoice
from probing.terminal import Notes

FinetuneInputs = Inputs[FinetuneSetup, Corpus]


def compute(inputs: FinetuneInputs, job: Job) -> FinetuneResult:
    """Fine-tune the model, or only score it, and write the run's files."""
    setup, corpus, notes = inputs.setup, inputs.corpus, inputs.notes
    settings = setup.config
    (model,) = inputs.models
    device = _choose_device(settings.trainer, notes)
    task = prepare_task(settings, model, corpus, notes)
    precision = _choose_precision(EncoderChoice(model, settings.precision, device.type, notes))
    announce(device, precision, notes)

    with job.files() as folder:
        model_folder = None if settings.eval_only else folder / _model_name(setup, job.run_id)
        tuner = Tuner(
            task=task,
            options=settings.training,
            seed=settings.seed,
            device=device,
            devices=settings.trainer.devices,
            threads=settings.trainer.threads,
            precision=precision,
            scratch=job.scratch,
            model_folder=model_folder,
        )
        outcome = run_on_devices(settings.trainer.devices, device, tuner, job.log)

        metrics, counts, baseline = {}, {}, {}
        for name in corpus.scored:
            split, evaluation = corpus.splits[name], outcome.evaluations[name]
            if settings.eval_only and not settings.downstream.labels:
                _check_numbered_labels(task, name, evaluation, corpus)
            metrics[name] = evaluation.metrics()
            counts[name] = {**evaluation.counts, "unit_of": split.unit_of}
            baseline[name] = metrics_from(task.name, task.head.baseline(split.examples))
            record.write_predictions(folder, name, (item.record for item in evaluation.examples))
        record.write_counts(folder, counts)

        checkpoint = model.checkpoint.folder
        fingerprints = dict(setup.fingerprints)
        if model_folder:
            checkpoint = job.folder.resolve() / model_folder.name
            fingerprints["tuned_weights"] = _finish_model(model_folder, inputs, job.run_id, metrics)
            for step in series_steps(outcome.training.steps, settings.training.series or 0):
                saved = job.scratch / f"checkpoint-{step}"
                copy = shutil.copytree(saved, series_beside(model_folder) / saved.name)
                _finish_model(copy, inputs, job.run_id, {}, step)

    return job.result(
        FinetuneResult,
        precision,
        outcome.encoded_tokens,
        data=replace(setup.data, labels=task.head.labels),
        metrics=metrics,
        intervals=intervals_of(setup.all_metrics, counts),
        baseline=baseline,
        baseline_rule=task.head.baseline_rule,
        checkpoint=str(checkpoint),
        fingerprints=fingerprints,
        training=None if settings.eval_only else outcome.training,
    )


def _choose_device(options: DeviceOptions, notes: Notes) -> torch.device:
    """Return the kind of device to train on, of which there must be `trainer.devices`."""
    device = choose_device(options.accelerator, notes)
    if device.type == "mps" and options.devices > 1:  # Apple's GPU takes one process.
        return choose_device("cpu")
    if device.type == "cuda" and options.devices > torch.cuda.device_count():
        raise ProbingError(
            f"trainer.devices={options.devices}, but PyTorch sees {torch.cuda.device_count()} "
            "GPU(s). Lower it."
        )
    return device


def _choose_precision(choice: EncoderChoice) -> str:
    """Return `32` or `bf16`. A model that fails in bf16 does so here, and not within a step."""
    if choice.model.dtype == "bfloat16":
        raise ProbingError("Fine-tuning keeps its weights in float32. Leave out model.dtype.")
    try:
        return choice.chosen_precision
    except Bf16Failure:
        raise
    except ProbingError:  # Some models can be tuned and not probed. Loading names any other fault.
        message = f"{choice.model.name} runs in float32, since bf16 could not be tried on it."
        choice.notes.add("full_precision", message)
        return "32"


def _check_numbered_labels(
    task: DownstreamTask, split: str, evaluation: Evaluation, corpus: Corpus
) -> None:
    """Stop if a classifier's answers show that the data numbers its labels in another order."""
    head = task.head
    if not (isinstance(head, LabelHead) and head.matches_labels_by_number):
        return
    decisions = []
    rows = zip(task.held_out[split], evaluation.examples, corpus.splits[split].unit_of, strict=True)
    for encoded, outcome, unit in rows:
        decisions += decisions_of(head.expected_outputs(encoded), outcome.answers, unit)
    check_label_order(decisions, head.labels, "downstream.labels")


def _model_name(setup: FinetuneSetup, run_id: str) -> str:
    """Name the tuned model's folder. The name becomes its label in every later table."""
    settings = setup.config
    label = re.sub(r"[^A-Za-z0-9_.]+", "-", str(settings.model.label))[:100].strip("-.")
    parts = [label or "model", setup.task_name]
    if setup.data.corpus == "sample":
        parts.append("sample")
    elif setup.data.is_part:
        parts.append("part")
    parts += [f"{key}{blocks}" for key, blocks in setup.ablations.items() if blocks is not None]
    if settings.seed:
        parts.append(f"seed{settings.seed}")
    parts.append(run_id[:4])  # Runs differ in more than a name can say.
    return "-".join(parts)


def _finish_model(
    folder: Path,
    inputs: FinetuneInputs,
    run_id: str,
    metrics: dict[str, dict[str, float]],
    step: int | None = None,
) -> str:
    """Add the tokenizer and the lineage to a saved model, and return its weights' fingerprint."""
    settings, data = inputs.setup.config, inputs.setup.data
    (model,) = inputs.models
    # The aligner's tokenizer was loaded with options that the model's users do not want.
    load_tokenizer(model.checkpoint, inputs.notes).save_pretrained(folder)
    fingerprints = lineage.fingerprints_of(folder)
    history = lineage.Lineage(
        weights=fingerprints["weights"],
        tokenizer=fingerprints["tokenizer"],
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
