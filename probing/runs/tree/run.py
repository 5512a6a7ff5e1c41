"""Compute a structural probe's result: encode, train, score and write."""

from collections.abc import Sequence
from pathlib import Path

from probing import atomic
from probing.data import trees
from probing.data.example import Example
from probing.probes.training import fit
from probing.probes.tree_module import TreeProbeModule
from probing.probes.tree_scoring import ScoredTrees
from probing.results import beside, record, tree_drawing
from probing.results.folder import staging
from probing.results.record import Record
from probing.runs import probe_files, probe_record
from probing.runs.inputs import RunInputs
from probing.runs.keeping import Job
from probing.runs.probe_record import Fitted
from probing.runs.tree.plan import TreePlan


def run_tree_probe(inputs: RunInputs, job: Job) -> Record:
    plan = TreePlan(inputs)
    scorers, data = plan.scorers(), plan.data()
    headline = scorers["dev"].headline
    result = probe_record.heading("tree", inputs, job.run_id)
    punctuation = inputs.corpus.task.punctuation
    result["scoring"] = {"punctuation": punctuation, "chosen_on": "dev", "chosen_by": "loss"}
    job.tracker.start(result)

    with plan.torch_settings(), plan.open_features() as features:
        fitting = plan.fitting(features, probe_record.curve_logger(inputs, job))
        module = TreeProbeModule(fitting, plan.new_probes(features.widths()))
        fit(module, data, plan.schedule(data), "Training")
        scored = {
            name: [scorer.score(*of_probe) for of_probe in module.evaluate(plan.tables[name])]
            for name, scorer in scorers.items()
        }

    fitted = Fitted.each(module.learners, scored)
    best = max(fitted, key=lambda p: (p.scored["dev"].metrics()[headline], p.learner.standing))
    result |= probe_record.findings(plan, features, fitted, best, headline)
    result["chain_baseline"] = {name: scorer.chain().metrics() for name, scorer in scorers.items()}
    with staging(job.folder) as staged:
        probe_files.write(staged, result, fitted, best, lambda _, of_split: dict(of_split.counts))
        for name, of_split in best.scored.items():
            _write_trees(staged, name, inputs.corpus.splits[name].examples, of_split)
        return record.write(staged, result | job.cost(features.encoder.encoded_pieces))


def _write_trees(
    folder: Path, split: str, examples: Sequence[Example], scored: ScoredTrees
) -> None:
    lines = [
        {
            "words": example.words,
            "sentence_id": example.sentence_id,
            "heads": trees.heads_of(example),
            "punctuation": trees.punctuation_of(example).tolist(),
            "preds": prediction,
        }
        for example, prediction in zip(examples, scored.predictions, strict=True)
    ]
    beside.write_predictions(folder, split, lines)
    if split == "dev":
        atomic.write_text(folder / tree_drawing.FILE_NAME, tree_drawing.draw(lines))
