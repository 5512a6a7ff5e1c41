"""Load what a repair is scored on: the tuning's task, and general text or the probes' tasks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from probing import fingerprints
from probing.analyses.analysis import Loaders
from probing.analyses.repair.settings import RepairSettings
from probing.data import scoring_corpus
from probing.data.corpus import Corpus
from probing.data.options import DataOptions
from probing.data.task import EDGE_TASKS, TEXT_TASKS, Task
from probing.data.text_reader import NAMED_TEXTS
from probing.data.units import explain_joined_rows, note_few_texts
from probing.errors import ProbingError
from probing.models.general_text import as_natural_text, load_general_text
from probing.models.heads.options import LANGUAGE_MODELS, Head
from probing.terminal import Notes

SPLITS = ("dev", "test")

# Every token of a text is scored, but a classifier makes one decision for it.
_DEFAULT_TEXTS = 200
_DEFAULT_LABELLED_ROWS = 1000
_PROBE_TASKS = [name for name in (*EDGE_TASKS, *TEXT_TASKS) if name not in ("custom", "morphology")]


@dataclass(frozen=True)
class Halves:
    """A corpus whose one split is cut in two: dev chooses the repair, and test scores it."""

    corpus: Corpus
    split_of: list[str]
    """The half that each example belongs to."""

    @classmethod
    def cut(cls, corpus: Corpus, seed: int, notes: Notes) -> "Halves":
        """Deal whole units out in an order that only their content and the seed decide."""
        whole = corpus.test
        first_texts: dict[int, object] = {}
        for example, unit in zip(whole.examples, whole.unit_of, strict=True):
            first_texts.setdefault(unit, example.typed_texts)
        if len(first_texts) < 4:
            raise ProbingError(
                f"There are {len(first_texts)} independent texts in {corpus.origin.title}, too few "
                "to choose a repair on some and to score it on others."
                + (explain_joined_rows(len(whole.examples), len(first_texts)) or " Give more.")
            )
        order = sorted(
            first_texts, key=lambda unit: fingerprints.of_values([seed, first_texts[unit]])
        )
        split_of_unit = {unit: SPLITS[place % 2] for place, unit in enumerate(order)}
        held_out = [unit for unit in whole.unit_of if split_of_unit[unit] == "test"]
        note_few_texts(held_out, f"each half of {corpus.origin.title} has", notes)
        return cls(corpus, [split_of_unit[unit] for unit in whole.unit_of])

    def units(self, split: str) -> int:
        """Count the independent units of one half."""
        pairs = zip(self.corpus.test.unit_of, self.split_of, strict=True)
        return len({unit for unit, name in pairs if name == split})


@dataclass(frozen=True)
class RepairCorpora:
    """The data of a repair. Forgetting is measured on `text`, or else by the `probes`."""

    task: Halves
    text: Halves | None = None
    probes: Mapping[str, Corpus] = field(default_factory=dict)

    @property
    def corpora(self) -> list[Corpus]:
        """The task's corpus, and then those that measure forgetting."""
        general = [self.text.corpus] if self.text else self.probes.values()
        return [self.task.corpus, *general]


def load_corpora(
    settings: RepairSettings, head: Head, base_head: Head, loaders: Loaders, notes: Notes
) -> RepairCorpora:
    """Load the task's rows, and general text if both models are language models of one kind."""
    data = settings.data
    # A checkpoint that was chosen on generated text would be of no use, so there is no fallback.
    source = "open" if data.source == "auto" else data.source
    task = Halves.cut(_load_task(settings, head, source, loaders, notes), data.seed, notes)
    if head.name in LANGUAGE_MODELS and base_head.name == head.name:
        text = load_general_text(
            settings.text, notes, settings.texts, source, data.encoding, settings.plain_text
        )
        return RepairCorpora(task, text=Halves.cut(text, data.seed, notes))
    if settings.text:
        raise ProbingError(
            f"The base is {base_head.title} and the tuned model {head.title}, so forgetting is "
            "measured by probes and not on a text. Leave out text, and choose them with probes=."
        )
    probes = {name: _load_probe_task(name, settings, source, loaders) for name in settings.probes}
    return RepairCorpora(task, probes=probes)


def _load_task(
    settings: RepairSettings, head: Head, source: str, loaders: Loaders, notes: Notes
) -> Corpus:
    """Load a file, a named text or a task's corpus, and keep as many rows as a repair needs."""
    data, task = settings.data, settings.task
    if data.test in NAMED_TEXTS:
        corpus = as_natural_text(scoring_corpus.from_text(data.test, head, notes))
    elif data.test:
        corpus = scoring_corpus.from_file(
            data.test,
            head,
            task,
            data.encoding,
            notes,
            loaders.frames,
            data.split,
            data.merge_labels,
        )
    else:
        whole = loaders.corpus(task, DataOptions(source), notes, ())
        if data.split not in whole.splits:
            raise ProbingError(f"{whole.origin.title} has no {data.split}. Set data.split=dev.")
        title = f"{whole.origin.title}, {data.split}"
        corpus = scoring_corpus.from_split(whole, data.split, title, head, is_chosen=True)
    if not data.is_part:
        size = _DEFAULT_TEXTS if head.name in LANGUAGE_MODELS else _DEFAULT_LABELLED_ROWS
        data = replace(data, subsample=size)
    return scoring_corpus.keep_part(corpus, data, task.is_regression or head.is_regression)


def _load_probe_task(name: str, settings: RepairSettings, source: str, loaders: Loaders) -> Corpus:
    """Load a sample of each split of a probe's task, which is a name or the user's own file."""
    data = DataOptions(source, subsample=settings.texts, seed=settings.data.seed)
    if name in _PROBE_TASKS:
        task = Task(name)
    elif Path(name).expanduser().exists():
        task, data = Task(), replace(data, train=name)
    else:
        raise ProbingError(
            f"probes: {name} is neither a file nor one of: {', '.join(_PROBE_TASKS)}."
        )
    # Its notes are on scores that are not reported here, such as those of single labels.
    corpus = loaders.corpus(task, data, Notes(silent=True), ())
    if "test" not in corpus.splits:
        raise ProbingError(f"probes: {corpus.origin.title} has no test split. Choose another task.")
    return corpus
