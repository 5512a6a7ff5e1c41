"""Show the score of each attention head: as tables for one run, and as a heat map in a report."""

from collections import defaultdict
from statistics import fmean

from probing.analyses.probe.catalogue import probe_runs
from probing.analyses.probe.result import ProbeResult
from probing.metrics.units import Quantity
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import Seeds, lowest_seed_result
from probing.reporting.content import Section, percent
from probing.reporting.head_maps import Head, head_table, heat_maps
from probing.reporting.table import Table
from probing.runs.scores import flat, scores_of


def heads_table(result: ProbeResult) -> Table:
    """Return the table for programs, which has a row with all the scores of each head."""
    rows = []
    for entry in result.heads or ():
        is_chosen = entry.is_best_in_layer and entry.layer == result.chosen_layer
        scores = scores_of(entry.metrics, headline=result.headline.name, intervals=entry.intervals)
        rows.append(
            {"layer": entry.layer, "head": entry.head, "is_best_on_dev": is_chosen, **flat(scores)}
        )
    return Table("heads", values=rows)


def shown_heads(result: ProbeResult) -> list[Table]:
    """Return the terminal's table of layer by head, if the run probed heads."""
    if not result.heads:
        return []
    quantity = Quantity.of(result.headline)
    texts = {}
    for entry in result.heads:
        score = quantity.number(entry.metrics[result.split].get(result.headline.name))
        texts[entry.layer, entry.head] = f"*{score}" if entry.is_best_in_layer else score
    caption = (
        f"The {result.split} {quantity.heading} of each head. A star marks a layer's best "
        f"head on dev. The run reports head {result.best_head} of layer {result.chosen_layer}."
    )
    return [head_table(texts, caption)]


def section(catalogue: Catalogue) -> Section:
    """Return the section that has, for each task, a heat map of each model's heads."""
    probes = probe_runs(catalogue)
    heads = Section("Attention heads")
    heads.intro = "Each attention head of each layer gets a probe that reads only its output."
    conditions = [each for each in probes.conditions if each.first.config.part == "heads"]
    for number, condition in enumerate(conditions, 1):
        maps, chosen = {}, {}
        for place in probes.places(condition):
            runs = probes.at(place)
            title = f"{probes.style(place.model, place.control).name}, {place.mode}"
            maps[title] = _mean_scores(runs)
            chosen[title] = [head for run in runs.values() for head in _chosen_head(run.result)]
        result = condition.first
        heads.add_figure(
            "heads" if number == 1 else f"heads_of_task_{number}",
            f"Each head on {condition.title}",
            f"The {result.split} {result.headline.title} (%) of a probe that reads one head, "
            "averaged over seeds. Dev chooses the head that is reported, since the highest of "
            "these many scores is partly luck.",
            heat_maps(maps, percent, chosen),
        )
    return heads


def _mean_scores(runs: Seeds[ProbeResult]) -> dict[Head, float]:
    """Return each head's headline score on the reported split, averaged over the seeds."""
    metric = lowest_seed_result(runs).headline.name
    by_head = defaultdict[Head, list[float]](list)
    for run in runs.values():
        for entry in run.result.heads or ():
            score = entry.metrics[run.result.split].get(metric)
            if score is not None:
                by_head[entry.layer, entry.head].append(score)
    return {head: fmean(scores) for head, scores in by_head.items()}


def _chosen_head(result: ProbeResult) -> list[Head]:
    """Return the head that the run reports, unless it reads only the word embeddings."""
    layer, head = result.chosen_layer, result.best_head
    return [] if layer is None or head is None else [(layer, head)]
