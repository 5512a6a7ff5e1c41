"""All the runs of a report, and their models: told apart by content, named by label."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import cast

from matplotlib import colormaps, colors

from probing.errors import ProbingError, quoted
from probing.reporting.conditions import P
from probing.reporting.content import Style
from probing.runs.record import Run
from probing.runs.result import BaseClue, Result
from probing.runs.settings import ModelOptions
from probing.runs.superseded import Superseded

# Okabe and Ito's colours, which stay apart for colour-blind readers; markers do in print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "s^Dv<>P"
_BASE = ("#000000", "o")
GREY = "#808080"
_LONGEST_LABEL = 28

ModelKey = tuple[str, str]
"""The fingerprints of the weights and of the tokenizer."""


@dataclass(frozen=True)
class ShownModel:
    """A model as a report names and draws it."""

    key: ModelKey
    style: Style
    options: ModelOptions
    """As a run had them."""

    @property
    def name(self) -> str:
        return self.style.name

    def in_place_of(self, other: ModelOptions) -> ModelOptions:
        """Its options with the other's window and template, since only such runs compare."""
        return replace(self.options, max_length=other.max_length, template=other.template)

    @property
    def as_argument(self) -> str:
        """For a key that takes a model by name."""
        keys = ("revision", "tokenizer", "base", "revert", "erase")
        given = {key: x for key in keys if (x := getattr(self.options, key)) is not None}
        words = (
            f"model.{key}={json.dumps(x, ensure_ascii=False, separators=(',', ':'))}"
            for key, x in ({"path": self.options.path} | given).items()
        )
        return " ".join(words) if given else self.options.path


@dataclass(frozen=True)
class ShownSeries:
    """The checkpoints of one training."""

    style: Style
    steps: Mapping[ModelKey, int]
    """In order. The base is step 0, unless it is a later state of the same model."""

    @property
    def last(self) -> ModelKey:
        return list(self.steps)[-1]


class Catalogue:
    """What each section is made from."""

    def __init__(
        self,
        runs: Sequence[Run[Result]],
        base: str | None,
        methods: Mapping[str, int],
        superseded: Sequence[Superseded] = (),
    ) -> None:
        self.runs = runs
        self.superseded = superseded
        """Runs on an older version of a model, a file or code. They are only listed."""
        self.methods = methods
        """Today's method version of each kind."""
        self.models = _name_models([run.result for run in runs], base)
        self.is_base_inferred = base is None and len(self.models) > 1
        self.base, *self.others = self.models.values()
        self.series = _find_series(self.models, self.base)
        self.left_out: list[str] = []

    def without_generated(self) -> "Catalogue":
        """Return the runs on real text, whose models keep their names and colours."""
        real = copy(self)
        real.runs = [run for run in self.runs if not run.result.is_generated]
        real.left_out = []
        used = {model.key for run in real.runs for model in run.result.models}
        real.others = [model for model in self.others if model.key in used]
        return real

    def is_last(self, key: ModelKey) -> bool:
        """False for a checkpoint that a later one follows. Findings are of the others."""
        return key == self.base.key or all(key not in x.steps or key == x.last for x in self.series)

    def of_kind(self, kind: type[P]) -> list[Run[P]]:
        return [cast(Run[P], run) for run in self.runs if isinstance(run.result, kind)]

    def keep(self, seeds: dict[int, Run[P]], run: Run[P]) -> None:
        """A second run with the same seed is no second observation."""
        if (first := seeds.setdefault(run.result.config.seed, run)) is not run:
            self.left_out.append(
                f"{run.folder.name} ({run.result.title}) repeats {first.folder.name} on "
                "the same seed, so only the latter counts."
            )

    def style(self, key: ModelKey, control: str = "") -> Style:
        """Of a model, or of the control with that title on it."""
        model = self.models[key]
        if not control:
            return model.style
        if model is self.base:
            return Style(control, GREY, "x", "--")
        return replace(model.style, name=f"{model.name}, {control}", line="--")


def _name_models(results: Sequence[Result], base: str | None) -> dict[ModelKey, ShownModel]:
    """The base comes first."""
    options: dict[ModelKey, ModelOptions] = {}
    known_as = defaultdict[ModelKey, set[object]](set)
    for used in (used for result in results for used in result.models):
        named = options.get(used.key, used.options), used.options
        options[used.key] = max(named, key=lambda x: (not x.is_in_memory, bool(x.series)))
        known_as[used.key].update((used.options.label, used.options.path, " ".join(used.key)))
    uses = Counter(own.label for own in options.values())
    names = {
        key: f"{own.label}" + f" ({key[0][:4]}{key[1][:2]})" * (uses[own.label] > 1)
        for key, own in options.items()
    }
    if base is None:
        found = _evident_base(results, list(options))
    else:
        found = [key for key in options if base in {names[key], *known_as[key]}]
    if len(found) != 1:
        cause = f"base={base} names {len(found)} models" if base else "The runs show no base model"
        raise ProbingError(f"{cause}. Set base= to one of: {quoted(sorted(names.values()), 600)}.")
    ids = [names[key] for key, own in options.items() if f"/{own.path}".endswith(f"/{names[key]}")]
    short = short_names(ids, list(names.values()))
    names = {key: short.get(name, name) for key, name in names.items()}
    others = sorted(
        options.keys() - set(found),
        key=lambda key: (options[key].series or "", options[key].step or 0, names[key]),
    )
    styles = {found[0]: Style(names[found[0]], *_BASE)} | {
        key: Style(names[key], _COLOURS[n % len(_COLOURS)], _MARKERS[n % len(_MARKERS)])
        for n, key in enumerate(others)
    }
    for number, members in enumerate(_by_series({key: options[key] for key in others}).values()):
        for key, colour in zip(members, shades(len(members)), strict=True):
            styles[key] = Style(names[key], colour, _MARKERS[number % len(_MARKERS)])
    # A model that was given in memory has no folder for a command, until its owner saves it.
    for key in (key for key, own in options.items() if own.is_in_memory):
        options[key] = replace(options[key], path=f"FOLDER_OF_{key[0][:6]}")
    return {key: ShownModel(key, style, options[key]) for key, style in styles.items()}


def short_names(ids: Sequence[str], taken: Sequence[str]) -> dict[str, str]:
    """A long id loses the words that it shares with a shorter name, or else its middle.

    >>> ids = ["bert-base-uncased", "bert-base-uncased-finetuned-sst-2-english"]
    >>> short_names(ids, ids)
    {'bert-base-uncased-finetuned-sst-2-english': 'sst-2-english'}
    """
    found = {}
    for name in (x for x in ids if len(x) > _LONGEST_LABEL):
        starts = [x for x in taken if re.match(f"{re.escape(x)}[-_.].", name)]
        rest = name[len(max(starts, key=len)) + 1 :] if starts else name
        rest = re.sub(r"fine-?tuned[-_](?=.)", "", rest)
        half = _LONGEST_LABEL // 2
        found[name] = rest if len(rest) <= _LONGEST_LABEL else f"{rest[: half - 1]}…{rest[-half:]}"
    uses = Counter([*found.values(), *taken])
    return {name: short for name, short in found.items() if uses[short] == 1}


def shades(count: int) -> list[str]:
    """For things that have an order: from light to dark."""
    shares = (0.85 - 0.8 * number / max(1, count - 1) for number in range(count))
    return [colors.to_hex(colormaps["viridis"](share)) for share in shares]


def _by_series(options: Mapping[ModelKey, ModelOptions]) -> dict[str, dict[ModelKey, int]]:
    """An edited checkpoint is no state of the training."""
    found = defaultdict[str, dict[ModelKey, int]](dict)
    for key, own in sorted(options.items(), key=lambda pair: pair[1].step or 0):
        if own.series and own.step is not None and not own.is_edited:
            found[own.series][key] = own.step
    return {name: steps for name, steps in found.items() if len(steps) > 1}


def _find_series(models: Mapping[ModelKey, ShownModel], base: ShownModel) -> list[ShownSeries]:
    found, by_path = [], _by_series({key: model.options for key, model in models.items()})
    names = Counter(PurePath(path).name for path in by_path)
    for number, (path, steps) in enumerate(sorted(by_path.items())):
        name = PurePath(path).name if names[PurePath(path).name] == 1 else path
        is_start = base.key not in steps and base.options.path != path and 0 not in steps.values()
        style = Style(name or path, _COLOURS[number % len(_COLOURS)], "o")
        found.append(ShownSeries(style, ({base.key: 0} if is_start else {}) | steps))
    return found


def _evident_base(results: Sequence[Result], keys: list[ModelKey]) -> list[ModelKey]:
    """A clue decides if it points at one model. Weak ones count only where no other decides."""
    parents = {x.lineage.base.weights for result in results for x in result.models if x.lineage}
    clues = defaultdict[BaseClue, set[ModelKey]](set)
    clues[BaseClue("is a parent")] = {key for key in keys if key[0] in parents}
    for result in results:
        if clue := result.base_clue:
            clues[clue].add(result.models[0].key)
    decisive = {
        key for clue, of in clues.items() if len(of) == 1 and not clue.is_weak for key in of
    }
    weak = {key for clue, of in clues.items() if clue.is_weak for key in of}
    return keys if len(keys) == 1 else list(decisive or weak)
