"""The commands as functions, for a notebook. `probing` exports them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import starmap
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probing import pipeline
from probing.analyses.analysis import Loaders
from probing.analyses.custom import CustomAnalysis
from probing.cli.composing import build, compose_settings, model_options, override, path_of
from probing.data.options import table_name
from probing.data.probe_corpus import load_corpus, read_rows
from probing.errors import ProbingError
from probing.reporting.summary import summarize
from probing.reporting.writers.notebook import STORED
from probing.reporting.writers.result_rows import result_rows
from probing.returned import Direction, Features, Report, Result, ResultRows
from probing.runs import superseded
from probing.runs.record import Incomplete
from probing.runs.settings import IN_MEMORY
from probing.terminal import Notes, messages

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    Model = str | PathLike[str] | tuple[PreTrainedModel, PreTrainedTokenizerBase]

__all__ = [
    "Direction",
    "Features",
    "Report",
    "Result",
    "apply_probe",
    "compare_models",
    "extract_features",
    "load_results",
    "locate_change",
    "run_intervention",
    "run_probe",
    "run_study",
]

Span = tuple[int, int]

_SPLITS = {"train": "train", "dev": "dev", "validation": "dev", "val": "dev", "test": "test"}


def run_probe(
    model: "Model | None",
    task: str | None = None,
    probe: str | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    data: object = None,
) -> Result:
    """Train and score a probe, or find the finished run.

    `model` is a preset, a folder, a hub id, or a transformers model with its tokenizer.
    `data` is a table or a file, or a dict of them for "train", "dev" and "test". With it, `task` is
    `custom` by default, and otherwise `dependencies`. `probe` is `mix`, or for a convex head
    `layerwise`. `settings` takes the keys of `probing.train`, such as {"head": "logistic"}.
    """
    frames = dict[str, object]()
    given = _with_splits(data, settings, frames)
    others: Any = given.get("transfer.data")
    if others is not None:
        is_several = isinstance(others, list | tuple) and not _are_rows(others)
        tables = enumerate(others if is_several else [others], 1)
        given["transfer.data"] = [_source(x, f"transfer table {n}", frames) for n, x in tables]
    choices = {"task": task or ("dependencies" if data is None else "custom")}
    choices |= {"probe": probe} if probe else {}
    if model is None and not given.get("model.features"):
        raise ProbingError("Give a model, or its vectors as settings={'model.features': FILE}.")
    with _on_disk("model", model or "") as named:
        return _run("config", {**choices, **named, **given}, frames)


def extract_features(
    model: "Model",
    texts_or_table: object,
    pooler: str = "mean",
    layers: int | Sequence[int] | None = None,
    settings: Mapping[str, object] | None = None,
) -> Features:
    """One vector at each layer for each text, pair of texts, or row of a table or file.

    They are those that a probe would read, and come from the feature store where it has them.
    """
    from probing.analyses.probe.extract import examples_of_texts, extract

    with _on_disk("model", model) as named:
        given = {"task": "custom", "pooler": pooler, **named, **(settings or {})}
        options, notes, frames = _settings("config", given), Notes(), dict[str, object]()
        if (examples := examples_of_texts(texts_or_table)) is None:
            source = _source(texts_or_table, "the table", frames)
            examples = read_rows(options.task, source, options.data.encoding, notes, frames)
        return Features(*extract(options, examples, layers, notes))


def compare_models(
    model: "Model",
    other: "Model",
    text: str | PathLike[str] = "wikipedia",
    settings: Mapping[str, object] | None = None,
) -> Result:
    """RSA and CKA for each layer. `settings` takes the keys of `probing.similarity`."""
    with _on_disk("model", model) as first, _on_disk("other", other) as second:
        given = {"text": fspath(text), **first, **second, **(settings or {})}
        return _run("similarity", given)


def locate_change(
    base: "Model",
    tuned: "Model",
    data: object = None,
    settings: Mapping[str, object] | None = None,
) -> Result:
    """What the tuned model does when each of its blocks gets the base's weights back.

    `data` is a table, a file or a list of texts, with labels or without. `settings` takes the keys
    of `probing.locate`.
    """
    frames, given = dict[str, object](), dict(settings or {})
    if data is not None:
        given["data.test"] = _source(_as_table(data), "the table", frames)
    with _on_disk("model", base) as first, _on_disk("model", tuned) as second:
        named = {"tuned": second["model.path"]} if len(second) == 1 else second
        given = {"base": _as_name(first), **named, **given}
        return _run("locate", given, frames)


def run_intervention(
    model: "Model",
    task: str | None = None,
    intervention: str = "erase",
    layer: int | Sequence[int] | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    data: object = None,
) -> Result:
    """Whether the model uses what a task's labels mark: at that layer, or at each.

    `intervention` is `erase`, `steer` or `neurons`. `data` is as for `run_probe`, and without it
    `task` is `pos` by default. `settings` takes the keys of `probing.intervene`.
    """
    frames = dict[str, object]()
    given = _with_splits(data, settings, frames)
    if (held_out := given.get("behaviour.data")) is not None:
        given["behaviour.data"] = _source(_as_table(held_out), "behaviour table", frames)
    choices = {"task": task or ("pos" if data is None else "custom"), "intervention": intervention}
    with _on_disk("model", model) as named:
        return _run("intervene", {**choices, "layer": layer, **named, **given}, frames)


def run_study(
    base: "Model",
    tuned: "Model | list[Model] | None" = None,
    tasks: Sequence[str | PathLike[str]] | None = None,
    size: str = "quick",
    settings: Mapping[str, object] | None = None,
) -> Report:
    """Every analysis of a model and its tuned versions, and then the report.

    `tuned` is a model, a list of them, or a Trainer's folder. A task is a name, or the path of
    your own file. `settings` takes the keys of `probing.study`.
    """
    from probing.cli import studies
    from probing.reporting.writers.report_folder import PAGE

    others = tuned if isinstance(tuned, list) else [] if tuned is None else [tuned]
    with ExitStack() as saved:
        first, *rest = (saved.enter_context(_on_disk("model", x)) for x in (base, *others))
        given: dict[str, object] = {
            "size": size,
            "base": _as_name(first),
            "tuned": list(map(_as_name, rest)),
        }
        if tasks is not None:
            given["tasks"] = [tasks] if isinstance(tasks, str | PathLike) else tasks
        options = _settings("study", {**given, **(settings or {})})
        if options.plan_only:
            raise ProbingError("plan_only gives no report. Use `python -m probing.study` for it.")
        found = studies.run_study(options, compose_settings)
    assert found
    page = Path(options.output_dir).expanduser() / "report" / PAGE
    findings = [finding.text for finding in found.findings]
    return Report(findings, found.questions, found.cautions, page, found.superseded)


def load_results(
    output_dir: str | PathLike[str] = "outputs",
    analyses: Sequence[type[CustomAnalysis] | str] = (),
    include_superseded: bool = False,
) -> list[dict[str, Any]]:
    """One flat row for each finished run below the folder, or for each of its layers.

    Average or subtract only rows that have the same `condition`. `analyses` names your own.
    Runs on an older version of a model, a file or code are left out, unless `include_superseded`
    is set. Their rows then say what has changed, under `superseded`.
    """
    found = pipeline.find_runs(Path(output_dir).expanduser(), pipeline.with_custom(analyses))
    for cause in found.left_out:
        if not isinstance(cause, pipeline.UnknownKind | Incomplete):
            raise ProbingError(str(cause))
        warnings.warn(f"Left out: {cause}", stacklevel=2)
    current, older = superseded.separate(found.runs)
    reasons = {old.run: old.reason for old in older}
    if older and not include_superseded:
        warnings.warn(
            f"Left out {len(older):,} superseded run(s), such as {older[0].run.folder.name}: "
            f"{older[0].reason}. include_superseded=True returns them too.",
            stacklevel=2,
        )
    rows = ResultRows()
    for run in [*current, *reasons] if include_superseded else current:
        extra_columns = {"superseded": reasons.get(run)} if include_superseded else {}
        rows += result_rows(summarize(run), extra_columns)
    return rows


def apply_probe(
    run: Result | str | PathLike[str],
    sentences: Sequence[Sequence[str]],
    targets: Sequence[Sequence[Span | tuple[Span, Span]]] | None = None,
    model: "Model | None" = None,
    trust_code: bool = False,
) -> list[list[dict[str, Any]]]:
    """A saved edge probe's predictions: for each sentence, one for each target.

    A probe of whole texts takes strings, or pairs of them, and each is one target. Without
    `targets`, it also takes a list of words as one text. For any other probe, a sentence is a list
    of words, or a string that is cut at its spaces. A target is a half-open span of words, or two;
    by default each word is one. `model` is needed if the run's is no longer at its path.
    `trust_code` lets the record name a class of its own.
    """
    from probing.analyses.edge.apply import SavedProbe

    folder = run.folder if isinstance(run, Result) else Path(run).expanduser()
    saved = SavedProbe(folder, build, trust_code)
    if model is None:
        return saved.predict(sentences, targets, None)
    with _on_disk("model", model) as named:
        return saved.predict(sentences, targets, named["model.path"])


def _as_name(model: Mapping[str, str]) -> str:
    """For a key that takes a model by name: its path, or its overrides in one string."""
    return " ".join(starmap(override, model.items())) if len(model) > 1 else model["model.path"]


def _settings(config_name: str, given: Mapping[str, object]) -> Any:
    return compose_settings(
        config_name, [override(*x) for x in {"logger": "none", **given}.items()]
    )


def _run(
    config_name: str, given: Mapping[str, object], frames: Mapping[str, object] = {}
) -> Result:
    corpus = partial(load_corpus, frames=frames)
    loaders = Loaders(build, corpus, options=model_options, frames=frames)
    run = pipeline.run(_settings(config_name, given), loaders)
    if run.was_stored:
        messages.print(STORED)
    return Result(run.record, run.folder, summarize(run))


def _with_splits(
    data: object, settings: Mapping[str, object] | None, frames: dict[str, object]
) -> dict[str, object]:
    """The settings, with each split's file or table."""
    given = dict(settings or {})
    for split, table in _splits(data).items():
        if f"data.{split}" in given:
            raise ProbingError(f"Give the {split} split by data= or by data.{split}, not by both.")
        given[f"data.{split}"] = _source(table, table_name(split), frames)
    return given


def _splits(data: object) -> dict[str, object]:
    """A dict of splits has the key `train`, where a dict of columns would have a text's."""
    if not (isinstance(data, Mapping) and "train" in data):
        return {} if data is None else {"train": data}
    splits = {_SPLITS.get(name, ""): table for name, table in data.items()}
    if "" in splits or len(splits) < len(data):
        raise ProbingError(
            f"data has the splits {list(data)}. Give train, and any of dev and test."
        )
    return splits


def _source(table: object, name: str, frames: dict[str, object]) -> str:
    """A file's path, or the name under which a table now stands in `frames`."""
    if isinstance(table, str | PathLike):
        return fspath(table)
    frames[name] = table
    return name


def _as_table(data: Any) -> object:
    """Texts alone become a table of one column, and pairs one of two."""
    from probing.analyses.probe.extract import examples_of_texts

    examples = examples_of_texts(data)
    rows = [dict(zip(("text", "text2"), x.texts, strict=False)) for x in examples or ()]
    return rows or data


def _are_rows(items: Sequence[object]) -> bool:
    return all(
        isinstance(x, Mapping) and any(isinstance(v, str) for v in x.values()) for x in items
    )


@contextmanager
def _on_disk(key: str, model: "Model") -> Iterator[dict[str, str]]:
    """A run is named by its model's files, so one in memory is saved for the run's length."""
    if isinstance(model, str | PathLike):
        yield {f"{key}.path": path_of(fspath(model))}
        return
    from transformers import PreTrainedModel

    from probing.models.in_memory import saved_temporarily

    if not (isinstance(model, tuple) and len(model) == 2 and isinstance(model[0], PreTrainedModel)):
        raise ProbingError(
            "Give a model in memory as (model, tokenizer), where model is the transformers model "
            "itself. Merge a peft model first, or save its adapter and give the folder."
        )
    with saved_temporarily(*model) as folder:
        label = f"{Path(model[0].name_or_path or '').name or type(model[0]).__name__}{IN_MEMORY}"
        yield {f"{key}.path": str(folder), f"{key}.label": label}
