"""What was run: models, data, versions, notes, and every run's score."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from probing.metrics import bootstrap
from probing.reporting import content
from probing.reporting.catalogue import Catalogue
from probing.reporting.conditions import Condition
from probing.reporting.content import Cell, Section, Table, plain_table
from probing.reporting.run import Run
from probing.results.naming import CAUTIONS, MEASURES, run_name

_COARSE_GAIN = 0.005


def section(catalogue: Catalogue, conditions: Sequence[Condition]) -> Section:
    found = Section("What was run", [_models(catalogue), _data(conditions)])
    if apart := [{"row": c.title, "what sets it apart": c.apart} for c in conditions if c.apart]:
        caption = (
            "They are never averaged or subtracted. Each is set against [1], and [1] against [2]."
        )
        found.parts.append(plain_table("apart", "Runs that are shown apart", caption, apart))
    scores = _runs(catalogue.runs)
    if notes := _notes(catalogue):
        caption = "Whatever was skipped, substituted or left out."
        found.parts.append(plain_table("notes", "Notes", caption, notes, is_folded=True))
    found.parts += [_versions(catalogue.runs), *([scores] if scores.rows else [])]
    return found


def cautions(catalogue: Catalogue) -> list[str]:
    runs, places = catalogue.runs, list(catalogue.places(*catalogue.conditions))
    counts = Counter(
        kind for run in runs for kind in {note["kind"] for note in run.record["notes"]}
    )
    told = {text: counts[kind] for kind, text in CAUTIONS.items()} | {
        "use the generated sample, whose scores say nothing about real text": sum(
            run.fields["corpus"] == "sample" for run in runs
        ),
        "use only the first sentences of each split (data.limit)": sum(
            run.record["data"]["description"].startswith("the first ") for run in runs
        ),
        "stop early (recipe.min_gain), which lowers the baselines' scores most": sum(
            run.config["recipe"]["min_gain"] >= _COARSE_GAIN for run in catalogue.of_kind("edge")
        ),
        "lack a whole counts.json, so their scores have no interval": sum(
            run.lacks_counts for run in runs
        ),
    }
    told["share over a tenth of their dev or test sentences with another split"] = sum(
        map(_overlaps_much, runs)
    )
    found = [f"{count:,} of {len(runs):,} runs {text}." for text, count in told.items() if count]
    if places and catalogue.others:
        found.append("Each claim holds for that checkpoint; another fine-tuning run may differ.")
    if catalogue.is_base_inferred:
        found.append(f"The runs suggest {catalogue.base.name} as the base; base= names another.")
    return [f"Left out: {cause}" for cause in catalogue.unreadable] + found


def _overlaps_much(run: Run) -> bool:
    smallest = min(run.record["data"]["sentences"].values())
    return any(x["kind"] == "overlap" and x["count"] > smallest / 10 for x in run.record["notes"])


def _models(catalogue: Catalogue) -> Table:
    histories = {
        history["weights"]: history
        for run in catalogue.runs
        for key in ("lineage", "other_lineage")
        if (history := run.record.get(key))
    }
    values = []
    for model in catalogue.models.values():
        origin = "the base" if model is catalogue.base else "not recorded"
        if history := histories.get(model.key[0]):
            origin = f"{history['base']['label']}, tuned on {history['data']['description']}"
        values.append(
            {
                "model": model.name,
                "path": model.settings["path"],
                "weights": model.key[0][:12],
                "origin": origin,
            }
        )
    return plain_table("models", "Models", "", values)


def _data(conditions: Sequence[Condition]) -> Table:
    values = []
    for condition in conditions:
        data = condition.runs[0].record["data"]
        seeds = sorted({run.config["seed"] for run in condition.runs})
        values.append(
            {
                "row": condition.title,
                "data": data["description"],
                "sentences": ", ".join(f"{n:,} {split}" for split, n in data["sentences"].items()),
                "seeds": ", ".join(map(str, seeds)),
                "runs": len(condition.runs),
            }
        )
    return plain_table("data", "Data and seeds", "", values)


def _versions(runs: Sequence[Run]) -> Table:
    used = defaultdict(set)
    for run in runs:
        for name, version in (
            run.record["versions"] | {"precision": run.record["precision"]}
        ).items():
            used[name].add(str(version))
    values = [{"of": name, "used": ", ".join(sorted(of))} for name, of in used.items()]
    return plain_table("versions", "Versions", "", values, is_folded=True)


def _notes(catalogue: Catalogue) -> list[dict[str, object]]:
    counts = Counter(
        (run.fields["task_name"], note["message"])
        for run in catalogue.runs
        for note in run.record["notes"]
    )
    counts.update(("the report", cause) for cause in catalogue.left_out)
    return [{"of": task, "note": note, "runs": n} for (task, note), n in sorted(counts.items())]


def _runs(runs: Sequence[Run]) -> Table:
    rows, values = [], []
    for run in sorted(runs, key=lambda run: run_name(run.record)):
        for measure in run.measures if "metrics" in run.record else ():
            score = bootstrap.estimate([run.resampled(measure)])
            names = {"run": run_name(run.record), "run_id": run.record["run_id"]}
            names |= {"split": run.split, "measure": MEASURES[measure]}
            rows.append([*map(Cell, names.values()), content.score_cell(score)])
            values.append(
                names | {"loss": run.record.get("loss")} | content.score_values("score", score)
            )
    caption = (
        "In percent, with 95% intervals. The F1 of an MDL run is not comparable with a plain run's."
    )
    header = ["run", "run_id", "split", "measure", "score"]
    return Table("runs", "Every run", caption, header, rows, values, 4, True)
