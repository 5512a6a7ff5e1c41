"""Compute an edge probe's result: encode, train, score and write."""

import time
from pathlib import Path

from probing.data.datamodule import EdgeDataModule
from probing.encoder.caching import open_features
from probing.encoder.features import LiveFeatures
from probing.inputs import RunInputs
from probing.plan import Plan
from probing.probes.module import EdgeProbeModule
from probing.probes.training import batching_of, fit
from probing.results import artifacts, edge_record, record
from probing.results.record import Record
from probing.results.tracking import Tracker


def run_edge_probe(
    inputs: RunInputs, run_id: str, folder: Path, tracker: Tracker, started: float
) -> Record:
    settings, corpus, notes = inputs.settings, inputs.corpus, inputs.notes
    plan = Plan.make(inputs)
    tables, recipe, encoder = plan.tables, settings.recipe, plan.encoder.build()
    data = EdgeDataModule(tables["train"], tables["dev"], batching_of(recipe), settings.seed)
    steps_per_epoch = data.training_batches.steps_per_epoch
    schedule = plan.schedule(steps_per_epoch)
    result = edge_record.heading(inputs, run_id)
    tracker.start(result)

    with plan.torch_settings(), open_features(plan.request, encoder, plan.store, notes) as features:
        module = EdgeProbeModule(
            features,
            [plan.new_probe(features.widths())],
            plan.scorer,
            recipe,
            data,
            plan.normalize,
            settings.seed,
            on_check=lambda _, point: tracker.log(point),
        )
        fit(module, data, schedule, "Training")
        scored = {name: module.evaluate(tables[name])[0] for name in tables if name != "train"}

    (learner,) = module.learners
    if not learner.plateau.reached:
        state = "was still improving" if learner.plateau.stale_checks < 2 else "had not settled"
        notes.add(
            "hit_step_cap",
            f"training stopped at its cap of {schedule.max_steps:,} steps while dev {state}, "
            "so the score may be too low. Raise recipe.max_steps.",
        )
    result |= edge_record.findings(corpus, learner, scored)
    result["training"] |= {"steps_per_epoch": steps_per_epoch, **vars(schedule)}
    result["precision"] = encoder.precision
    result["encoder"] = {
        "blocks": plan.architecture.blocks,
        "width": plan.architecture.width,
        "hub_commit": inputs.checkpoint.hub_commit,
        "device": encoder.device.type,
        "features": "live" if isinstance(features, LiveFeatures) else "stored",
        "normalized": plan.normalize,
    }
    result["notes"] = notes.entries
    with record.staging(folder) as staged:
        artifacts.write_probe(staged, learner.best(), corpus, result)
        artifacts.write_counts(staged, corpus, tables, scored)
        for name, of_split in scored.items():
            artifacts.write_predictions(staged, name, corpus, of_split)
        seconds = round(time.monotonic() - started, 1)
        result["cost"] = {"encoded_pieces": encoder.encoded_pieces, "seconds": seconds}
        return record.write(staged, result)
