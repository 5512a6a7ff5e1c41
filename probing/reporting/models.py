"""The models of a report: told apart by content, named by label, and each with one colour."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from probing.errors import ProbingError, quoted
from probing.reporting.content import Style
from probing.reporting.run import Run

# Okabe and Ito's colours, which stay apart for colour-blind readers; markers do in print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "s^Dv<>P"
_BASE = ("#000000", "o")

ModelKey = tuple[str, str]
"""The fingerprints of the weights and of the tokenizer."""


@dataclass(frozen=True)
class Model:
    key: ModelKey
    style: Style
    settings: dict[str, object]
    """Its `model.*` keys, as a run had them."""

    @property
    def name(self) -> str:
        return self.style.name


def key_of(run: Run, role: str = "model") -> ModelKey:
    prefix, found = "other_" * (role == "other"), run.record["fingerprints"]
    return found[f"{prefix}weights"], found[f"{prefix}tokenizer"]


def name_models(runs: Sequence[Run], base: str | None) -> dict[ModelKey, Model]:
    """The base comes first."""
    settings: dict[ModelKey, dict[str, object]] = {}
    known_as: dict[ModelKey, set[object]] = {}
    for run, role in _roles(runs):
        key, own = key_of(run, role), run.config[role]
        settings.setdefault(key, own)
        known_as.setdefault(key, set()).update((own["label"], own["path"], " ".join(key)))
    uses = Counter(own["label"] for own in settings.values())
    names = {
        key: f"{own['label']}" + f" ({key[0][:4]}{key[1][:2]})" * (uses[own["label"]] > 1)
        for key, own in settings.items()
    }
    if base is None:
        found = _evident_base(runs, list(settings))
    else:
        found = [key for key in settings if base in {names[key], *known_as[key]}]
    if len(found) != 1:
        cause = f"base={base} names {len(found)} models" if base else "The runs show no base model"
        raise ProbingError(f"{cause}. Set base= to one of: {quoted(sorted(names.values()), 600)}.")
    others = sorted(settings.keys() - set(found), key=lambda key: names[key])
    styles = {found[0]: Style(names[found[0]], *_BASE)} | {
        key: Style(names[key], _COLOURS[n % len(_COLOURS)], _MARKERS[n % len(_MARKERS)])
        for n, key in enumerate(others)
    }
    return {key: Model(key, style, settings[key]) for key, style in styles.items()}


def _roles(runs: Sequence[Run]) -> Iterator[tuple[Run, str]]:
    return ((run, role) for run in runs for role in ("model", "other") if role in run.config)


def _evident_base(runs: Sequence[Run], keys: list[ModelKey]) -> list[ModelKey]:
    histories = (run.record.get(key) for run in runs for key in ("lineage", "other_lineage"))
    parents = {history["base"]["weights"] for history in histories if history}
    baselines = (
        run
        for run in runs
        if run.fields["mode"]
        and (run.fields["mode"] == "lexical" or run.fields["control_name"] == "random_encoder")
    )
    clues = (
        {key for key in keys if key[0] in parents},
        {key_of(run) for run in runs if "tuned_weights" in run.record["fingerprints"]},
        set(map(key_of, baselines)),
    )
    # A comparison may be written either way round, so it decides only where nothing else does.
    decisive = {key for clue in clues if len(clue) == 1 for key in clue}
    compared = {key_of(run) for run in runs if run.record["kind"] == "similarity"}
    return keys if len(keys) == 1 else list(decisive or compared)
