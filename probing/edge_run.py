"""Compute an edge probe's result: encode, train, score and write."""

import time
from pathlib import Path

from probing.encoder.caching import open_features
from probing.fitting import Fitter
from probing.inputs import RunInputs
from probing.mdl.probe_code import ProbeCode
from probing.mdl.progress import Progress
from probing.plan import Plan
from probing.results import artifacts, edge_record, record
from probing.results.edge_record import Fitted
from probing.results.record import Record
from probing.results.tables import curve_point
from probing.results.tracking import Tracker


def run_edge_probe(
    inputs: RunInputs, run_id: str, folder: Path, tracker: Tracker, started: float
) -> Record:
    settings, corpus, notes = inputs.settings, inputs.corpus, inputs.notes
    plan = Plan.make(inputs)
    tables, encoder, progress = plan.tables, plan.encoder.build(), Progress(folder)
    if settings.force:
        progress.clear()
    result = edge_record.heading(inputs, run_id, plan.scorer)
    tracker.start(result)

    def log(number: int, point: dict[str, float]) -> None:
        tracker.log(curve_point(point, number if settings.probe.is_per_layer else None))

    with plan.torch_settings(), open_features(plan.request, encoder, plan.store, notes) as features:
        fitter = Fitter(plan, features)
        code = ProbeCode(fitter, progress) if inputs.cuts else None
        if code:
            code.code_blocks()
        warm_states = code.warm_states if code else []
        module = fitter.fit(tables["train"], tables["dev"], "Training", warm_states, log)
        scored = {name: module.evaluate(tables[name]) for name in tables if name != "train"}
        codes = code.results(module) if code else [None] * len(module.learners)

    fitted = [
        Fitted(
            learner, {name: of_split[number] for name, of_split in scored.items()}, codes[number]
        )
        for number, learner in enumerate(module.learners)
    ]
    best = max(fitted, key=lambda probe: probe.learner.standing)
    result |= edge_record.findings(plan, features, fitted, best)
    with record.staging(folder) as staged:
        artifacts.write_all(
            staged, corpus, tables, result, best, fitted if "layers" in result else []
        )
        seconds = round(time.monotonic() - started, 1)
        result["cost"] = {"encoded_pieces": encoder.encoded_pieces, "seconds": seconds}
        result = record.write(staged, result)
    progress.clear()
    return result
