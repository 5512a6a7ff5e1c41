"""The report's section on whether a property was lost or only moved in another model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from probing.analyses.edge.optional_results import ATTEMPTS, Attempt, Case, Transfer
from probing.analyses.edge.result import EdgeResult
from probing.analyses.edge.summary_tables import transfer_row
from probing.analyses.probe.answers import CHANGE_LEGEND, without_partial_runs
from probing.analyses.probe.catalogue import ProbeRuns, probe_runs
from probing.analyses.probe.result import ProbeResult
from probing.analyses.probe.settings import TransferOptions
from probing.errors import numbered
from probing.reporting import opening
from probing.reporting.catalogue import GREY, Catalogue, ModelKey, ShownModel
from probing.reporting.conditions import group_runs
from probing.reporting.content import (
    Claim,
    Missing,
    Panel,
    Point,
    Question,
    Section,
    Series,
    Style,
    listed,
    percent,
)
from probing.reporting.table import Cell, Table
from probing.runs.settings import ControlOptions

_NAME = "lost_or_moved"
"""The name of both the figure and the table."""
_HOME_STYLE = Style("on its own model", GREY, "", "--")
_ATTEMPT_STYLES = {
    "as_is": Style(ATTEMPTS["as_is"], "#D55E00", "v"),
    "mapped": Style(ATTEMPTS["mapped"], "#0072B2", "s"),
    "refitted": Style(ATTEMPTS["refitted"], "#000000", "o"),
}
_ATTEMPT_HEADINGS = ("as it is", "after the map", "after refitting")
_STATES = {state.name: state for state in opening.STATES}
_CASES_OF_CHANGE = (Case.LOST, Case.WEAKENED, Case.GAINED)
_KEYS_OF_A_TRAINED_PROBE = ("probe", "pooler", "recipe")
_RIDGE = "probing.probes.convex.heads.Ridge"
_MOST_ROWS_UNFOLDED = 14
_RULES = (
    "The verdict is gained, weakened or lost if even the refitted probe differs, and lost means "
    "that under half of its lead over the baseline is left. It is kept if the probe as it is loses "
    "under a tenth of that lead. Otherwise it is moved if the map restores the score, and reshaped "
    "if that takes refitting. A change must exceed 1 point and pass Holm's correction over the "
    "layers. Where the data are too few to show any of these, the verdict is undecided."
)


@dataclass(frozen=True)
class _TransferRun:
    """The probes of one run, scored on one model other than the one that they were trained on."""

    task: str
    model: ShownModel
    """The model on which the probes were scored."""
    result: EdgeResult
    entries: Sequence[Transfer]
    """One for each of the run's probes."""
    is_from_base: bool
    """Whether the probes were trained on the base, with no control."""

    def with_home_scores(self) -> Iterator[tuple[Transfer, float]]:
        """Yield each entry with its probe's main score on the model that it was trained on."""
        result = self.result
        for entry, probe in zip(self.entries, result.probes, strict=False):
            yield entry, probe.metrics[result.split][result.headline.name] or 0


def section(catalogue: Catalogue) -> Section:
    """Return the section. Of a series, only the last checkpoint is drawn; the table has all."""
    section = Section("Lost, or moved?")
    section.intro = (
        "A probe that was trained on the base is tried on the tuned model. If it fails there, the "
        "information may be gone, or may only lie in other directions. So the probe is also tried "
        "after rotating the activations (the map), and a new probe is fitted."
    )
    runs = _transfer_runs(catalogue)
    drawn = [run for run in runs if catalogue.is_last(run.model.key)] or runs
    for model in catalogue.models.values():
        model_runs = [run for run in drawn if run.model is model]
        if model_runs:
            clauses = [f"{run.task} is {_describe_cases(run)}" for run in model_runs]
            section.findings.append(f"In {model.name}, {'; '.join(clauses)}.")

        layerwise = [run for run in model_runs if run.is_from_base and run.result.layers]
        in_opening = without_partial_runs(layerwise, lambda run: run.result)
        for run in in_opening:
            section.claims += _claims(run)
        if model in catalogue.others and catalogue.is_last(model.key):
            section.questions += _open_questions(probe_runs(catalogue), model, in_opening)

    section.add_figure(
        _NAME,
        "A probe on another model",
        "If only the probe as it is falls, the information has moved. If the refitted one falls "
        "too, it has weakened. Bands are 95% intervals of the difference from the dashed line, and "
        "the dotted line is the baseline.",
        [_panel(run) for run in drawn if len(run.entries) > 1],
        shares_scale=True,
    )
    if runs:
        section.parts.append(_table(runs))
    return section


def _transfer_runs(catalogue: Catalogue) -> list[_TransferRun]:
    """Return the transfer of each task to each model, from its lowest seed, sorted by model."""
    runs: dict[tuple[str, ModelKey], _TransferRun] = {}
    for condition in group_runs(catalogue.of_kind(EdgeResult)):
        for run in sorted(condition.runs, key=lambda run: run.result.config.seed):
            result = run.result
            home, *others = result.models
            home_style = probe_runs(catalogue).style(home.key, result.control)
            is_from_base = home_style == catalogue.base.style
            task = condition.title
            if not result.layers:
                task += f", {result.mode}"
            if not is_from_base:
                task += f", from {home_style.name}"
            for number, other in enumerate(others):
                model = catalogue.models[other.key]
                transfer = _TransferRun(task, model, result, result.on_model(number), is_from_base)
                runs.setdefault((task, other.key), transfer)
    order = list(catalogue.models)
    return sorted(runs.values(), key=lambda run: order.index(run.model.key))


def _describe_cases(run: _TransferRun) -> str:
    """Return a phrase such as "kept at layers 0-2 and weakened at layer 3"."""
    entries_by_case = defaultdict[Case | None, list[Transfer]](list)
    for entry in run.entries:
        entries_by_case[entry.case].append(entry)
    phrases = []
    for case, entries in entries_by_case.items():
        layers = [entry.layer for entry in entries if entry.layer is not None]
        phrases.append(f"{case} at {numbered('layer', layers)}" if layers else str(case))
    return listed(phrases)


def _claims(run: _TransferRun) -> Iterator[Claim]:
    """Yield what became of the property at each layer, with the change in a refitted probe."""
    for entry, home_score in run.with_home_scores():
        assert entry.attempts
        change = entry.attempts["refitted"].gap
        yield Claim(
            model=run.model.name,
            task=run.result.task_at_site,
            row=run.task,
            layer=entry.layer or 0,
            state=_STATES.get(str(entry.case), opening.UNDECIDED),
            shown=percent(change, signed=True),
            evidence=_NAME,
            legend=CHANGE_LEGEND,
            change=change,
            is_lone=run.result.depends_on_seed and entry.case in _CASES_OF_CHANGE,
            measure=run.result.headline.title,
            base_score=home_score,
            interval=entry.attempts["refitted"].gap_interval,
            units=run.result.scored_units,
            examples=run.result.data.sentences[run.result.split],
        )


def _open_questions(
    probes: ProbeRuns, model: ShownModel, runs: Sequence[_TransferRun]
) -> Iterator[Question]:
    """Ask for more data where layers are undecided, or for transfer runs if the model has none."""
    undecided = [run for run in runs if any(entry.case is Case.OPEN for entry in run.entries)]
    if undecided:
        tasks = listed([run.task for run in undecided])
        text = f"What became of {tasks} in {model.name} at the undecided layers."
        on_all_data = [
            _missing_run(run.result, probes.base, model, keeps_head=True).on_all_data()
            for run in undecided
            if run.result.config.data.is_part
        ]
        yield Question(f"{text} It takes more data.", on_all_data)

    if runs or not probes.may_be_tuned(model):
        return
    new_runs = []
    for condition in probes.comparable:
        was_probed = any(place.model == model.key for place in probes.places(condition))
        if was_probed and _can_be_transferred(condition.first):
            new_runs.append(_missing_run(condition.first, probes.base, model, keeps_head=False))
    if new_runs:
        text = f"At which layers {model.name} lost a property, and where it only moved."
        yield Question(text, new_runs)


def _can_be_transferred(result: ProbeResult) -> bool:
    """Return whether a run's settings can be combined with `transfer.models`."""
    config = result.config
    is_special = config.model.features or config.probe.given is not None
    return isinstance(result, EdgeResult) and not is_special


def _missing_run(
    template: ProbeResult, base: ShownModel, model: ShownModel, keeps_head: bool
) -> Missing:
    """Return the run that would probe the base as `template` does, and try that on another model.

    A convex head is fitted at every layer. A trained head is replaced by a ridge probe, which is
    much cheaper, unless `keeps_head` is set.
    """
    config = asdict(template.config)
    config["model"] = asdict(base.in_place_of(template.config.model))
    config["control"] = asdict(ControlOptions())
    config["transfer"] = asdict(TransferOptions(models=[model.as_argument]))
    if template.config.convex_head:
        config["probe"] |= {"mode": "layerwise", "layer": None}
    elif not keeps_head:
        for key in _KEYS_OF_A_TRAINED_PROBE:
            del config[key]
        config["head"] = {"_target_": _RIDGE}
    return Missing("", config, [])


def _panel(run: _TransferRun) -> Panel:
    """Return the scores by layer on the probes' own model, and in each attempt on the other."""
    home_points = []
    attempt_points: dict[str, list[Point]] = {name: [] for name in _ATTEMPT_STYLES}
    for entry, home_score in run.with_home_scores():
        home = Point(entry.layer or 0, 100 * home_score)
        home_points.append(home)
        for name, attempt in (entry.attempts or {}).items():
            band = [home.y + 100 * end for end in attempt.gap_interval or ()]
            attempt_points[name].append(Point(home.x, home.y + 100 * attempt.gap, band or None))
    curves = [Series(_HOME_STYLE, home_points)]
    curves += [Series(style, attempt_points[name]) for name, style in _ATTEMPT_STYLES.items()]

    metric = run.result.headline
    baseline = run.result.reference_score(metric)
    return Panel(
        f"{run.task}: {run.model.name}",
        "layer",
        f"{run.result.split} {metric.title} (%)",
        curves,
        reference=None if baseline is None else 100 * baseline,
    )


def _table(runs: Sequence[_TransferRun]) -> Table:
    """Return the table that has a row for each task, model and layer."""
    rows, values = [], []
    for run in runs:
        for entry, home_score in run.with_home_scores():
            attempts = entry.attempts or {}
            rows.append(
                [
                    Cell(run.task),
                    Cell(run.model.name),
                    Cell("–" if entry.layer is None else str(entry.layer)),
                    Cell(str(entry.case)),
                    Cell(percent(home_score), run.result.headline.title),
                    *(_attempt_cell(attempts.get(name)) for name in ATTEMPTS),
                ]
            )
            names = {"task": run.task, "model": run.model.name, "case": str(entry.case)}
            values.append({**transfer_row(entry), **names, "score_at_home": home_score})
    attempt_titles = [f"change {title} (points)" for title in _ATTEMPT_HEADINGS]
    return Table(
        _NAME,
        title="Each task and layer",
        caption=f"Each change has its paired 95% interval, from one seed. {_RULES}",
        header=["task", "model", "layer", "verdict", "on its own model (%)", *attempt_titles],
        rows=rows,
        values=values,
        text_columns=4,
        is_folded=len(rows) > _MOST_ROWS_UNFOLDED,
    )


def _attempt_cell(attempt: Attempt | None) -> Cell:
    """Return a cell with an attempt's difference from the probe on its own model."""
    if attempt is None:
        return Cell("–")
    interval = " to ".join(percent(end, signed=True) for end in attempt.gap_interval or ())
    return Cell(percent(attempt.gap, signed=True), interval)
