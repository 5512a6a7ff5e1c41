"""The commands as functions, for a notebook. `probing` exports them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from probing import environment, fingerprints
from probing.cli.composing import build, compose_settings, override, path_of
from probing.errors import ProbingError
from probing.results.finding import find_records
from probing.results.naming import flat_fields
from probing.results.tables import headline
from probing.results.terms import terms_of
from probing.runs.keeping import Outcome

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    Model = str | PathLike[str] | tuple[PreTrainedModel, PreTrainedTokenizerBase]

Span = tuple[int, int]


@dataclass(frozen=True)
class Result:
    record: dict[str, Any]
    """The content of result.json."""
    folder: Path

    def __repr__(self) -> str:
        return f"Result({self.folder}, {headline(self.record)})"


def run_probe(
    model: "Model",
    task: str = "dependencies",
    probe: str = "mix",
    settings: Mapping[str, object] | None = None,
) -> Result:
    """Train and score a probe, or find the finished run.

    `model` is a preset, a folder, a hub id, or a transformers model with its tokenizer.
    `settings` takes the keys of `probing.train`, such as {"data.train": "my.conllu"}.
    """
    from probing.runs.train import train

    with _on_disk("model", model) as named:
        given = {"task": task, "probe": probe, **named, **(settings or {})}
        return _result(train(_settings("config", given), build))


def compare_models(
    model: "Model",
    other: "Model",
    text: str | PathLike[str] = "wikipedia",
    settings: Mapping[str, object] | None = None,
) -> Result:
    """RSA and CKA for each layer. `settings` takes the keys of `probing.similarity`."""
    from probing.runs.similarity.compare import compare

    with _on_disk("model", model) as first, _on_disk("other", other) as second:
        given = {"text": fspath(text), **first, **second, **(settings or {})}
        return _result(compare(_settings("similarity", given)))


def load_results(output_dir: str | PathLike[str] = "outputs") -> list[dict[str, Any]]:
    """One flat row for each finished run below the folder, or for each of its layers.

    Average or subtract only rows that have the same `condition`.
    """
    found = find_records(Path(output_dir).expanduser())
    if found.unreadable:
        raise ProbingError(found.unreadable[0])
    rows = []
    for folder, record in found.records.items():
        config, terms = record["config"], terms_of(record)
        about = flat_fields(record) | {
            "condition": fingerprints.of_values([terms])[:12],
            "weights": record["fingerprints"]["weights"][:12],
            "control_seed": config.get("control", {}).get("seed"),
            "loss": record.get("loss"),
            **{key: config.get(key) for key in ("freeze", "truncate")},
            "folder": str(folder),
        }
        for probe in record.get("layers", [record]):
            layer = config["probe"]["layer"] if " " in (about["mode"] or "") else probe.get("layer")
            is_best = layer == record["best_layer"] if "best_layer" in record else None
            scores = probe if record["kind"] == "similarity" else headline(probe)
            rows.append(about | {"layer": layer, "is_best_on_dev": is_best} | scores)
    return rows


def apply_probe(
    run: Result | str | PathLike[str],
    sentences: Sequence[Sequence[str]],
    targets: Sequence[Sequence[Span | tuple[Span, Span]]] | None = None,
    model: "Model | None" = None,
    trust_code: bool = False,
) -> list[list[dict[str, Any]]]:
    """A saved edge probe's predictions: for each sentence (a list of words), one for each target.

    A target is a half-open span of words, or two; by default each word is one. `model` is needed
    if the run's is no longer at its path. `trust_code` lets the record name a class of its own.
    """
    from probing.runs.edge.applying import SavedProbe

    folder = run.folder if isinstance(run, Result) else Path(run).expanduser()
    saved = SavedProbe(folder, build, trust_code)
    if model is None:
        return saved.predict(sentences, targets, None)
    with _on_disk("model", model) as named:
        return saved.predict(sentences, targets, named["model.path"])


def _settings(config_name: str, given: Mapping[str, object]) -> Any:
    return compose_settings(
        config_name, [override(*item) for item in {"logger": "none", **given}.items()]
    )


def _result(outcome: Outcome) -> Result:
    return Result(outcome.record, outcome.folder)


@contextmanager
def _on_disk(key: str, model: "Model") -> Iterator[dict[str, str]]:
    """A run is named by its model's files, so one in memory is saved for the run's length."""
    if isinstance(model, str | PathLike):
        yield {f"{key}.path": path_of(fspath(model))}
        return
    from transformers import PreTrainedModel

    from probing.encoder.loading import quiet_transformers

    if not (isinstance(model, tuple) and len(model) == 2 and isinstance(model[0], PreTrainedModel)):
        raise ProbingError(
            "Give a model in memory as (model, tokenizer), where model is the transformers model "
            "itself. Merge a peft model first, or save its adapter and give the folder."
        )
    environment.cache_dir().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="model-", dir=environment.cache_dir()) as folder:
        twin = copy(model[0])  # It shares the weights. Saving writes to the config.
        twin.config = deepcopy(twin.config)
        with quiet_transformers():
            twin.save_pretrained(folder)
            model[1].save_pretrained(folder)
        label = f"{Path(twin.name_or_path or '').name or type(twin).__name__} (in memory)"
        yield {f"{key}.path": folder, f"{key}.label": label}
