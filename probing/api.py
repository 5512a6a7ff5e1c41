"""The commands as functions, for a notebook. `probing` exports them."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probing import pipeline
from probing.analyses.analysis import Loaders
from probing.analyses.custom import CustomAnalysis
from probing.cli.arguments import (
    Frames,
    model_keys,
    model_name,
    table_source,
    texts_as_table,
    transfer_sources,
    with_data_keys,
)
from probing.cli.composing import build, compose_settings, model_options
from probing.data.prepared_corpus import prepared_corpus
from probing.data.probe_corpus import read_rows
from probing.errors import ProbingError
from probing.reporting.summary import summarize
from probing.reporting.writers.notebook import STORED
from probing.reporting.writers.result_rows import result_rows
from probing.returned import Direction, Features, Report, Result, ResultRows
from probing.runs import superseded
from probing.runs.overrides import override
from probing.runs.record import Incomplete
from probing.terminal import Notes, messages

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from probing.portable.probe import PortableProbe

    Model = str | PathLike[str] | tuple[PreTrainedModel, PreTrainedTokenizerBase]

__all__ = [
    "Direction",
    "Features",
    "Report",
    "Result",
    "apply_probe",
    "compare_models",
    "diff_models",
    "extract_features",
    "load_probe",
    "load_result",
    "load_results",
    "locate_change",
    "repair_model",
    "run_intervention",
    "run_probe",
    "run_study",
]

Span = tuple[int, int]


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
    frames: Frames = {}
    keys = with_data_keys(settings, data, frames)
    if keys.get("transfer.data") is not None:
        keys["transfer.data"] = transfer_sources(keys["transfer.data"], frames)
    choices = {"task": task or ("dependencies" if data is None else "custom")}
    if probe:
        choices["probe"] = probe
    if model is None and not keys.get("model.features"):
        raise ProbingError("Give a model, or its vectors as settings={'model.features': FILE}.")
    with model_keys(model or "") as named_model:
        return _run("config", {**choices, **named_model, **keys}, frames)


def extract_features(
    model: "Model",
    texts_or_table: object,
    pooler: str = "mean",
    layers: int | Sequence[int] | None = None,
    settings: Mapping[str, object] | None = None,
) -> Features:
    """Return one vector at each layer for each text, pair of texts, or row of a table or file.

    They are those that a probe would read, and come from the feature store where it has them.
    """
    from probing.analyses.probe.extract import examples_of_texts, extract

    frames: Frames = {}
    notes = Notes()
    with model_keys(model) as named_model:
        keys = {"task": "custom", "pooler": pooler, **named_model, **(settings or {})}
        options = _compose("config", keys)
        examples = examples_of_texts(texts_or_table)
        if examples is None:
            source = table_source(texts_or_table, "the table", frames)
            examples = read_rows(options.task, source, options.data.encoding, notes, frames)
        return Features(*extract(options, examples, layers, notes))


def compare_models(
    model: "Model",
    other: "Model",
    text: str | PathLike[str] = "wikipedia",
    settings: Mapping[str, object] | None = None,
) -> Result:
    """Compare two models layer by layer on one text, by RSA and CKA.

    `settings` takes the keys of `probing.similarity`.
    """
    with model_keys(model) as named_model, model_keys(other, "other") as named_other:
        keys = {"text": fspath(text), **named_model, **named_other, **(settings or {})}
        return _run("similarity", keys, frames={})


def locate_change(
    base: "Model",
    tuned: "Model",
    data: object = None,
    settings: Mapping[str, object] | None = None,
) -> Result:
    """Measure what the tuned model does when each of its blocks gets the base's weights back.

    `data` is a table, a file or a list of texts, with labels or without. `settings` takes the keys
    of `probing.locate`.
    """
    return _run_on_tuned("locate", base, tuned, data, settings)


def diff_models(
    base: "Model",
    tuned: "Model",
    data: object = None,
    settings: Mapping[str, object] | None = None,
) -> Result:
    """Say which tokens a tuned language model boosts and suppresses, and what it has forgotten.

    `data` is held-out data of the task: a table, a file, or a list of texts or conversations.
    `settings` takes the keys of `probing.diff`.
    """
    return _run_on_tuned("diff", base, tuned, data, settings)


def repair_model(
    base: "Model", tuned: "Model", data: object, settings: Mapping[str, object] | None = None
) -> Result:
    """Save a checkpoint that keeps most of what the tuning gained on `data`, and forgets less.

    `data` is a table, a file or a list of texts: held-out rows of the task that was tuned for.
    `settings` takes the keys of `probing.repair`. The result's `record["checkpoint"]` is the saved
    folder, or None if there was nothing to repair or nothing helped.
    """
    return _run_on_tuned("repair", base, tuned, data, settings)


def run_intervention(
    model: "Model",
    task: str | None = None,
    intervention: str = "erase",
    layer: int | Sequence[int] | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    data: object = None,
) -> Result:
    """Test whether a model uses the property that a task's labels mark, at one layer or at each.

    `intervention` is `erase`, `steer` or `neurons`. `data` is as for `run_probe`, and without it
    `task` is `pos` by default. `settings` takes the keys of `probing.intervene`.
    """
    frames: Frames = {}
    keys = with_data_keys(settings, data, frames)
    if keys.get("behaviour.data") is not None:
        table = texts_as_table(keys["behaviour.data"])
        keys["behaviour.data"] = table_source(table, "behaviour table", frames)
    choices = {"task": task or ("pos" if data is None else "custom"), "intervention": intervention}
    with model_keys(model) as named_model:
        return _run("intervene", {**choices, "layer": layer, **named_model, **keys}, frames)


def run_study(
    base: "Model",
    tuned: "Model | list[Model] | None" = None,
    tasks: Sequence[str | PathLike[str]] | None = None,
    size: str = "quick",
    settings: Mapping[str, object] | None = None,
) -> Report:
    """Run every analysis on a model and its tuned versions, and write the report.

    `tuned` is a model, a list of them, or a Trainer's folder. A task is a name, or the path of
    your own file. `settings` takes the keys of `probing.study`.
    """
    from probing.cli import studies
    from probing.reporting.writers.report_folder import PAGE

    if not isinstance(tuned, list):
        tuned = [] if tuned is None else [tuned]
    with ExitStack() as saved_models:
        base_name, *tuned_names = (
            model_name(saved_models.enter_context(model_keys(model))) for model in (base, *tuned)
        )
        keys: dict[str, object] = {"size": size, "base": base_name, "tuned": tuned_names}
        if tasks is not None:
            keys["tasks"] = [tasks] if isinstance(tasks, str | PathLike) else tasks
        options = _compose("study", {**keys, **(settings or {})})
        if options.plan_only:
            raise ProbingError("plan_only gives no report. Use `python -m probing.study` for it.")
        report = studies.run_study(options, compose_settings)
    assert report, "a study that writes no report raises an error"
    page = Path(options.output_dir).expanduser() / "report" / PAGE
    findings = [finding.text for finding in report.findings]
    return Report(
        findings, report.questions, report.cautions, page, report.superseded, report.details
    )


def load_result(
    folder: str | PathLike[str], analyses: Sequence[type[CustomAnalysis] | str] = ()
) -> Result:
    """Return the finished run in a folder, without loading a model. `analyses` names your own."""
    run = pipeline.load_run(Path(folder).expanduser(), pipeline.with_custom(analyses))
    return Result(run.record, run.folder, summarize(run))


def load_results(
    output_dir: str | PathLike[str] = "outputs",
    analyses: Sequence[type[CustomAnalysis] | str] = (),
    include_superseded: bool = False,
) -> list[dict[str, Any]]:
    """Return one flat row for each finished run below the folder, or for each of its layers.

    Average or subtract only rows that have the same `condition`. `analyses` names your own.
    Runs on an older version of a model, a file or code are left out, unless `include_superseded`
    is set. Their rows then say what has changed, under `superseded`.
    """
    contents = pipeline.find_runs(Path(output_dir).expanduser(), pipeline.with_custom(analyses))
    for cause in contents.left_out:
        if not isinstance(cause, pipeline.UnknownKind | Incomplete):
            raise ProbingError(str(cause))
        warnings.warn(f"Left out: {cause}", stacklevel=2)
    current, older = superseded.separate(contents.runs)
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
    """Return a saved edge probe's predictions: for each sentence, one for each target.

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
    with model_keys(model) as named_model:
        return saved.predict(sentences, targets, named_model["model.path"])


def load_probe(
    run_or_file: Result | str | PathLike[str], layer: int | None = None
) -> "PortableProbe":
    """Load a convex probe of whole texts or conversations, to use it on a model in memory.

    Give a result, its folder, or one of its `probe*.safetensors`. Without `layer`, it is the probe
    that dev chose. The object has `score`, `attach` and `steer`.
    """
    from probing.analyses.edge.loading import load_portable

    path = run_or_file.folder if isinstance(run_or_file, Result) else Path(run_or_file)
    return load_portable(path.expanduser(), layer, build)


def _compose(config_name: str, keys: Mapping[str, object]) -> Any:
    """Return a command's typed settings. Unlike a command, a function logs only if asked to."""
    keys = {"logger": "none", **keys}
    return compose_settings(config_name, [override(key, value) for key, value in keys.items()])


def _run_on_tuned(
    config_name: str,
    base: "Model",
    tuned: "Model",
    data: object,
    settings: Mapping[str, object] | None,
) -> Result:
    """Run a command that takes `base`, `tuned` and `data.test`."""
    frames: Frames = {}
    keys = dict(settings or {})
    if data is not None:
        keys["data.test"] = table_source(texts_as_table(data), "the table", frames)
    with model_keys(base) as named_base, model_keys(tuned) as named_tuned:
        if isinstance(tuned, str | PathLike):  # Only the key `tuned` takes a whole series.
            named_tuned = {"tuned": named_tuned["model.path"]}
        return _run(config_name, {"base": model_name(named_base), **named_tuned, **keys}, frames)


def _run(config_name: str, keys: Mapping[str, object], frames: Frames) -> Result:
    """Run an analysis with these keys, and with the tables in memory that they name."""
    corpus = partial(prepared_corpus, frames=frames)
    loaders = Loaders(build, corpus, options=model_options, frames=frames)
    run = pipeline.run(_compose(config_name, keys), loaders)
    if run.was_stored:
        messages.print(STORED)
    return Result(run.record, run.folder, summarize(run))
