"""The report's answer to whether a property was lost, or only moved."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from probing.analyses.edge.optional_results import ATTEMPTS, Case, Transfer
from probing.analyses.edge.result import EdgeResult
from probing.analyses.edge.summary_tables import transfer_row
from probing.analyses.probe.answers import CHANGE_LEGEND, opening_runs
from probing.analyses.probe.catalogue import probe_runs
from probing.analyses.probe.result import ProbeResult
from probing.analyses.probe.settings import TransferOptions
from probing.errors import numbered
from probing.reporting import content, opening
from probing.reporting.catalogue import GREY, Catalogue, ShownModel
from probing.reporting.conditions import group_runs
from probing.reporting.content import Claim, Missing, Panel, Point, Question, Section, Series, Style
from probing.reporting.table import Cell, Table
from probing.runs.settings import ControlOptions

_HOME = Style("on its own model", GREY, "", "--")
_STYLES = {
    "as_is": Style(ATTEMPTS["as_is"], "#D55E00", "v"),
    "mapped": Style(ATTEMPTS["mapped"], "#0072B2", "s"),
    "refitted": Style(ATTEMPTS["refitted"], "#000000", "o"),
}
_STATES = {state.name: state for state in opening.STATES}
_OF_A_TRAINED_PROBE = ("probe", "pooler", "recipe")
_RIDGE = "probing.probes.convex.heads.Ridge"
_RULES = (
    "Gained, weakened and lost are by the refitted probe: lost if it has under half of the lead "
    "over the baseline. Otherwise, if the probe as it is falls and the refitted one loses under a "
    "tenth of the lead: moved where the map recovers most of that and nine tenths of the lead, and "
    "reshaped where it takes refitting. Kept if it loses under a tenth of the lead. A change must "
    "exceed 1 point, and differ from 0 after Holm's correction over the layers. Absent if neither "
    "model leads the baseline by 1 point. The intervals must show each of these bounds; a layer is "
    "undecided where the data are too few for that."
)


@dataclass(frozen=True)
class _Carried:
    """One run's probes on one other model."""

    task: str
    model: ShownModel
    result: EdgeResult
    entries: Sequence[Transfer]
    is_from_base: bool

    def at_home(self, view: int) -> float:
        return self.result.probes[view].metrics[self.result.split][self.result.headline.name] or 0


def section(catalogue: Catalogue) -> Section:
    """Of a series, only the last checkpoint is drawn. The table has all."""
    found, carried = Section("Lost, or moved?"), list(_carried(catalogue))
    last = [x for x in carried if catalogue.is_last(x.model.key)] or carried
    by_model = defaultdict[str, list[str]](list)
    for of in last:
        by_model[of.model.name].append(f"{of.task} is {_cases(of)}")
    found.findings = [f"In {name}, {'; '.join(parts)}." for name, parts in by_model.items()]
    own = [
        of
        for model in catalogue.models.values()
        for of in opening_runs(
            [x for x in last if x.model is model and x.is_from_base and x.result.layers],
            lambda x: x.result,
        )
    ]
    found.claims = [_claim(of, entry) for of in own for entry in of.entries]
    found.questions = list(_questions(catalogue, own))
    found.add_figure(
        "lost_or_moved",
        "A probe on another model",
        "Bands are 95% intervals of the paired difference from the probe on its own model.",
        [_panel(of) for of in last if len(of.entries) > 1],
        shares_scale=True,
    )
    if carried:
        found.parts.append(_table(carried))
    return found


def _carried(catalogue: Catalogue) -> Iterator[_Carried]:
    """Of runs that differ only in their seed, the one with the lowest."""
    found: dict[tuple[str, object], _Carried] = {}
    for condition in group_runs(catalogue.of_kind(EdgeResult)):
        for result in sorted((x.result for x in condition.runs), key=lambda x: x.config.seed):
            home, *others = result.models
            own = catalogue.style(home.key, result.control.title if result.control else "")
            task = condition.title + f", {result.mode}" * (not result.layers)
            task += f", from {own.name}" * (own != catalogue.base.style)
            for number, used in enumerate(others):
                carried = _Carried(
                    task,
                    catalogue.models[used.key],
                    result,
                    result.on_model(number),
                    own == catalogue.base.style,
                )
                found.setdefault((task, used.key), carried)
    return (x for key in catalogue.models for x in found.values() if x.model.key == key)


def _claim(of: _Carried, entry: Transfer) -> Claim:
    change = (entry.attempts or {})["refitted"].gap
    return Claim(
        of.model.name,
        of.result.task_label,
        of.task,
        entry.layer or 0,
        _STATES.get(str(entry.case), opening.UNDECIDED),
        content.percent(change, signed=True),
        "lost_or_moved",
        CHANGE_LEGEND,
        change,
        of.result.depends_on_seed and entry.case in (Case.LOST, Case.WEAKENED, Case.GAINED),
    )


def _questions(catalogue: Catalogue, carried: Sequence[_Carried]) -> Iterator[Question]:
    """More data settles an undecided layer. A task with no such run gets a linear one."""
    probes = probe_runs(catalogue)
    for model in (x for x in catalogue.others if catalogue.is_last(x.key)):
        own = [of for of in carried if of.model is model]

        def run(
            result: ProbeResult, keeps_head: bool = False, other: ShownModel = model
        ) -> Missing:
            config = asdict(result.config)
            config["model"] = asdict(catalogue.base.in_place_of(result.config.model))
            config["control"] = asdict(ControlOptions())
            config["transfer"] = asdict(TransferOptions(models=[other.as_argument]))
            if result.config.convex_head:
                config["probe"] |= {"mode": "layerwise", "layer": None}
            elif not keeps_head:
                config = {key: x for key, x in config.items() if key not in _OF_A_TRAINED_PROBE}
                config["head"] = {"_target_": _RIDGE}
            return Missing("", config, [])

        if unsure := [of for of in own if any(x.case is Case.OPEN for x in of.entries)]:
            tasks = content.listed([of.task for of in unsure])
            text = f"What became of {tasks} in {model.name} at the undecided layers."
            parts = [x.result for x in unsure if x.result.config.data.is_part]
            whole = [run(x, keeps_head=True).on_all_data() for x in parts]
            yield Question(text + " It takes more data.", whole)
        edges = [
            x.first
            for x in probes.comparable
            if isinstance(x.first, EdgeResult) and not x.first.config.data.folds
            if not (x.first.config.model.features or x.first.config.probe.given is not None)
            if any(place.model == model.key for place in probes.places(x))
        ]
        if edges and not own and probes.may_be_tuned(model):
            text = f"At which layers {model.name} lost a property, and where it only moved."
            yield Question(text, list(map(run, edges)))


def _cases(of: _Carried) -> str:
    layers = defaultdict[Case | None, list[int]](list)
    for entry in of.entries:
        layers[entry.case] += [] if entry.layer is None else [entry.layer]
    return content.listed(
        [
            f"{case}" + (f" at {numbered('layer', own)}" if own else "")
            for case, own in layers.items()
        ]
    )


def _panel(of: _Carried) -> Panel:
    home = [Point(x.layer or 0, 100 * of.at_home(view)) for view, x in enumerate(of.entries)]
    series = [Series(_HOME, home)]
    for name, style in _STYLES.items():
        pairs = ((at, (x.attempts or {}).get(name)) for at, x in zip(home, of.entries, strict=True))
        points = [
            Point(
                at.x,
                at.y + 100 * x.gap,
                x.gap_interval and [at.y + 100 * e for e in x.gap_interval],
            )
            for at, x in pairs
            if x
        ]
        series.append(Series(style, points))
    metric, trivial = of.result.headline, of.result.reference_score(of.result.headline)
    title, measure = f"{of.task}: {of.model.name}", f"{of.result.split} {metric.title} (%)"
    return Panel(title, "layer", measure, series, trivial and 100 * trivial)


def _table(carried: Sequence[_Carried]) -> Table:
    rows, values = [], []
    for of in carried:
        for view, entry in enumerate(of.entries):
            names = {"task": of.task, "model": of.model.name, "case": str(entry.case)}
            cells = [Cell(content.percent(of.at_home(view)), of.result.headline.title)]
            for attempt in map((entry.attempts or {}).get, ATTEMPTS):
                ends = (content.percent(x, True) for x in (attempt and attempt.gap_interval) or ())
                shown = content.percent(attempt.gap, True) if attempt else "–"
                cells.append(Cell(shown, " to ".join(ends)))
            layer = Cell("–" if entry.layer is None else str(entry.layer))
            rows.append([Cell(of.task), Cell(of.model.name), layer, Cell(names["case"]), *cells])
            values.append(transfer_row(entry) | names | {"score_at_home": of.at_home(view)})
    header = ["task", "model", "layer", "case", "at home", *(f"Δ {x}" for x in ATTEMPTS.values())]
    caption = f"In percent, with paired 95% intervals, from one seed. {_RULES}"
    return Table(
        "lost_or_moved", "Each task and layer", caption, header, rows, values, 4, len(rows) > 14
    )
