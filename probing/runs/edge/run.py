"""Compute an edge probe's result: encode, train, score and write."""

from probing.results import record
from probing.results.folder import staging
from probing.results.record import Record
from probing.runs import probe_files, probe_record
from probing.runs.edge import artifacts
from probing.runs.edge import record as edge_record
from probing.runs.edge.fitting import Fitter
from probing.runs.edge.plan import EdgePlan
from probing.runs.edge.probe_code import ProbeCode
from probing.runs.edge.progress import Progress
from probing.runs.inputs import RunInputs
from probing.runs.keeping import Job
from probing.runs.probe_record import Fitted


def run_edge_probe(inputs: RunInputs, job: Job) -> Record:
    plan, progress = EdgePlan(inputs), Progress(job.folder)
    tables = plan.tables
    if inputs.settings.force:
        progress.clear()
    result = edge_record.heading(inputs, job.run_id, plan.scorer)
    job.tracker.start(result)

    with plan.torch_settings(), plan.open_features() as features:
        fitter = Fitter(plan, features)
        code = ProbeCode(fitter, progress) if inputs.cuts else None
        if code:
            code.code_blocks()
        warm_states = code.warm_states if code else []
        log = probe_record.curve_logger(inputs, job)
        module = fitter.fit(tables["train"], tables["dev"], "Training", warm_states, log)
        scored = {name: module.evaluate(tables[name]) for name in tables if name != "train"}
        fitted = Fitted.each(module.learners, scored, code.results(module) if code else None)

    best = max(fitted, key=lambda probe: probe.learner.standing)
    result |= probe_record.findings(plan, features, fitted, best, "f1")
    result["per_label"] = edge_record.per_label(inputs.corpus, best.scored)
    with staging(job.folder) as staged:
        probe_files.write(staged, result, fitted, best, artifacts.counter(inputs.corpus, tables))
        for name, of_split in best.scored.items():
            artifacts.write_predictions(staged, name, inputs.corpus, of_split)
        result = record.write(staged, result | job.cost(features.encoder.encoded_pieces))
    progress.clear()
    return result
