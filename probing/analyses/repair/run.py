"""A `repair` run from top to bottom: try candidates on dev, save the best, and score it again."""

import re
from typing import Any

from probing.analyses.analysis import Job
from probing.analyses.repair.bench import Bench, RepairInputs
from probing.analyses.repair.candidates import (
    TUNED,
    UNTUNED,
    Candidate,
    choose,
    first_candidates,
    partial_scales,
    random_reverts,
    refinement,
)
from probing.analyses.repair.data import SPLITS
from probing.analyses.repair.result import LEAST_RECOVERY, Outcome, RepairResult
from probing.analyses.repair.saving import save_repaired
from probing.analyses.repair.tradeoff import TradeOff
from probing.metrics.behaviour import available_measures
from probing.metrics.intervals import is_above_zero
from probing.models.architecture import describe
from probing.models.hardware import torch_settings
from probing.terminal import progress

_REFINED_FAMILIES = ("scale", "ramp")
_REFINEMENTS = 2


def compute(inputs: RepairInputs, job: Job) -> RepairResult:
    """Search for a repair, and save it if there is one."""
    with torch_settings(inputs.setup.config.trainer.threads):
        bench = Bench(inputs, job.scratch)
        measured = _repair(inputs, job, bench)
        bench.release()
    return job.result(RepairResult, bench.precision, bench.encoded_tokens, **measured)


def _repair(inputs: RepairInputs, job: Job, bench: Bench) -> dict[str, Any]:
    """Return the fields of the result. Only dev decides whether and how the model is repaired."""
    settings = inputs.setup.config
    tuned, _, *earlier = inputs.models
    bench.load_adjustable()
    search = _Search(bench, describe(tuned.checkpoint).blocks)
    dev, test = search.trade_offs["dev"], search.trade_offs["test"]
    measured: dict[str, Any] = {"task_metric": dev.gain.metric.name, "gain": {}, "forgetting": {}}
    for split, trade_off in search.trade_offs.items():
        measured["gain"][split], measured["forgetting"][split] = trade_off.shifts()
    if not dev.forgetting.is_clear:
        return measured | {"verdict": "nothing_forgotten"}
    if not dev.gain.is_clear:
        # A tuning that went too far can hide a gain that a part of its update still has.
        best_for_task = search.measure_gain_from_best_scale()
        if not dev.gain.is_clear:
            return measured | {"verdict": "nothing_gained"}
        measured["gain_scale"] = best_for_task.setting

    candidates = search.try_candidates(settings.keep)
    controls: list[Outcome] = []
    measured |= {"candidates": candidates, "controls": controls, "verdict": "nothing_helps"}
    best = choose(candidates, settings.keep)
    if best and _helps(best):
        if isinstance(best.setting, list) and len(best.setting) > 1:
            others = random_reverts(best.setting, search.depth, settings.seed)
            controls += [search.score(candidate, "dev") for candidate in others]
        scales = [outcome for outcome in candidates if outcome.family == "scale"]
        best_scale = choose(scales, settings.keep)
        assert best_scale, "the gain is that of one of the scales"
        if best_scale is not best:
            measured["best_scale"] = search.score(Candidate("scale", best_scale.setting), "test")

        by_weight = bench.scales_by_weight(
            Candidate(best.family, best.setting).scales(search.depth)
        )
        bench.release()
        name = _folder_name(str(settings.model.label), job.run_id)
        with job.files() as folder:
            saved = save_repaired(inputs, by_weight, folder / name)
        bench.load(saved)
        chosen = test.outcome(best.family, best.setting, bench.measure("test"))
        measured.setdefault("best_scale", chosen)
        checkpoint = str(job.folder.resolve() / name)
        measured |= {"verdict": "repaired", "chosen": chosen, "checkpoint": checkpoint}

    for step, model in zip(inputs.setup.earlier_steps, earlier, strict=True):
        bench.load(model)
        controls.append(dev.outcome("checkpoint", step, bench.measure("dev")))
    return measured


class _Search:
    """Scores candidates on a bench that holds the tuned model."""

    def __init__(self, bench: Bench, depth: int) -> None:
        """Score both ends of the update in each split."""
        self._bench = bench
        self.depth = depth
        self.trade_offs = {}
        for split in SPLITS:
            tuned = bench.measure_scaled(TUNED.scales(depth), split)
            untuned = bench.measure_scaled(UNTUNED.scales(depth), split)
            task_metric = available_measures(tuned.task)[0]
            self.trade_offs[split] = TradeOff(
                task_metric, bench.general.metric, bench.base_counts[split], untuned.task, tuned
            )

    def score(self, candidate: Candidate, split: str) -> Outcome:
        """Return what a candidate keeps and recovers in one split."""
        measurement = self._bench.measure_scaled(candidate.scales(self.depth), split)
        return self.trade_offs[split].outcome(candidate.family, candidate.setting, measurement)

    def measure_gain_from_best_scale(self) -> Candidate:
        """Make the gain that of the scale that does best on dev's task, and return that scale."""
        metric = self.trade_offs["dev"].gain.metric
        scores = {scale: self.score(scale, "dev").task_score for scale in partial_scales()}
        best = (max if metric.best > metric.worst else min)(scores, key=scores.__getitem__)
        for split, trade_off in self.trade_offs.items():
            trade_off.measure_gain_from(self._bench.measure_scaled(best.scales(self.depth), split))
        return best

    def try_candidates(self, keep: float) -> list[Outcome]:
        """Score all candidates on dev, and then finer settings near each family's best.

        If blocks were frozen, several candidates are one model, and the first stands for it.
        """
        distinct: dict[tuple[float, ...], Candidate] = {}
        for candidate in first_candidates(self.depth):
            by_weight = self._bench.scales_by_weight(candidate.scales(self.depth))
            distinct.setdefault(tuple(by_weight.values()), candidate)

        outcomes = []
        total = len(distinct) + len(_REFINED_FAMILIES) * _REFINEMENTS
        with progress(f"Scoring up to {total} candidates") as update:
            for candidate in distinct.values():
                outcomes.append(self.score(candidate, "dev"))
                update(len(outcomes), total, "")
            for family in _REFINED_FAMILIES * _REFINEMENTS:
                finer = refinement(outcomes, family, keep)
                if finer:
                    outcomes.append(self.score(finer, "dev"))
                    update(len(outcomes), total, "")
        return outcomes


def _helps(outcome: Outcome) -> bool:
    """Tell whether a candidate recovers beyond chance, and enough to be worth a checkpoint."""
    return is_above_zero(outcome.recovered_interval) and (outcome.recovered or 0) >= LEAST_RECOVERY


def _folder_name(label: str, run_id: str) -> str:
    """Name the checkpoint's folder. The name becomes its label in every later table."""
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", label)[:100].strip("-.")
    return f"{name or 'model'}-repaired-{run_id[:4]}"
