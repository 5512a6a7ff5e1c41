"""Compute a structural probe's result: encode, train, score and write."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from probing import atomic
from probing.analyses.analysis import Inputs, Job
from probing.analyses.probe.plan import Plan
from probing.analyses.probe.run import (
    Fitted,
    Kept,
    curve_logger,
    findings,
    note_shortfalls,
    write_probes,
)
from probing.analyses.probe.source import ModelSource
from probing.analyses.tree.drawing import draw
from probing.analyses.tree.result import DRAWING_FILE, TreeResult, TreeScoring, TreeSetup
from probing.analyses.tree.scoring import ScoredTrees, TreeScorer, gold_values
from probing.data import trees
from probing.data.corpus import Corpus
from probing.data.example import Example
from probing.data.tree_batches import TreeTable
from probing.metrics.intervals import intervals_of
from probing.metrics.metric import SPEARMAN
from probing.models.placement import Sequences, align_words, framed, place_words
from probing.probes.structural import StructuralNetwork, TreeProbeModule
from probing.probes.training import fit
from probing.probes.views import View
from probing.runs import record
from probing.terminal import results


class TreePlan(Plan[TreeSetup, TreeTable, StructuralNetwork]):
    """Every word is placed, and each sentence has its gold distances or depths."""

    @cached_property
    def scorers(self) -> dict[str, TreeScorer]:
        splits, pairwise = self.corpus.splits, self.setup.is_pairwise
        return {
            x: TreeScorer(split.examples, pairwise, split.unit_of)
            for x, split in splits.items()
            if x != "train"
        }

    @property
    def shape(self) -> str:
        return "whole trees"

    def print_baseline(self) -> None:
        results.print("Baseline, a linear chain:")
        for name, scorer in self.scorers.items():
            counts = scorer.chain().counts
            correct, targets = sum(counts["correct"]), sum(counts["targets"])
            results.print(f"  {name}: {scorer.headline.name} {correct:,} / {targets:,}")

    def _place(self) -> dict[str, TreeTable]:
        assert isinstance(self.source, ModelSource)
        aligner = framed(self.source.aligner, self.settings.model.template)
        splits, inputs = self.corpus.splits, Sequences(aligner)
        texts = list(dict.fromkeys(e.words for split in splits.values() for e in split.examples))
        aligned = align_words(texts, aligner, self.notes)
        spans = {words: place_words(t, inputs) for words, t in zip(texts, aligned, strict=True)}
        self.source.sequences = inputs.sequences
        return {
            name: TreeTable.of(
                [spans[example.words] for example in split.examples],
                gold_values(split.examples, self.setup.is_pairwise),
            )
            for name, split in splits.items()
        }

    def _new_probe(self, view: View, widths: Mapping[int, int]) -> StructuralNetwork:
        rank, start = self.settings.task.rank, self.settings.recipe.initial_range
        assert start is not None
        return StructuralNetwork(
            view, widths, rank, self.setup.is_pairwise, start, self.settings.recipe.standardize
        )


def compute(inputs: Inputs[TreeSetup, Corpus], job: Job) -> TreeResult:
    """A whole run."""
    plan, headline = TreePlan(inputs), inputs.setup.headline
    with plan.torch_settings(), plan.open_features() as features:
        data = plan.data()
        fitting = plan.fitting(features, data.train, curve_logger(plan, job))
        module = TreeProbeModule(fitting, plan.new_probes(features.widths()))
        fit(module, data, plan.schedule(data), "Training")
        scored = {
            name: [scorer.score(*of_probe) for of_probe in module.evaluate(plan.tables[name])]
            for name, scorer in plan.scorers.items()
        }

    kept = [Kept.of(x, fitting, data, plan.schedule(data)) for x in module.learners]
    note_shortfalls(kept, plan.notes)
    fitted = Fitted.each(kept, scored, lambda of_split: dict(of_split.counts))
    best = max(fitted, key=lambda x: (x.scored["dev"].metrics()[headline.name], x.kept.merit))
    chains = {name: scorer.chain() for name, scorer in plan.scorers.items()}
    split = "test" if "test" in chains else "dev"
    gaps = intervals_of([headline], {split: best.counts[split]}, {split: chains[split].counts})
    with job.files() as folder:
        write_probes(folder, plan, job, fitted, best)
        for name, of_split in best.scored.items():
            _write_trees(folder, name, plan.corpus.splits[name].examples, of_split)
    return job.result(
        TreeResult,
        **findings(plan, fitted, best, headline, [headline, SPEARMAN]),
        scoring=TreeScoring(plan.settings.task.punctuation),
        chain_gap_interval=gaps[split][headline.name],
        chain_baseline={name: chain.metrics() for name, chain in chains.items()},
    )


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
    record.write_predictions(folder, split, lines)
    if split == "dev":
        atomic.write_text(folder / DRAWING_FILE, draw(lines))
