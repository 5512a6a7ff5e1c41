"""Choose where a downstream task's data comes from, and load it. Nothing here imports torch."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from probing import fingerprints
from probing.analyses.downstream.options import DownstreamData, DownstreamOptions
from probing.data import files, labels, overlap, splits
from probing.data.corpora import ewt, parts
from probing.data.formats import squad
from probing.data.reading import Reading
from probing.data.sample.downstream import sample_pairs, sample_questions
from probing.data.sample.examples import sample_splits
from probing.data.sorted_files import check_limit
from probing.data.sources import open_or_sample, sample_title
from probing.data.spellings import merge_spellings
from probing.data.tables.examples import LabelledText, read_texts
from probing.data.task import Columns, Task
from probing.data.text_file import TextFile
from probing.data.units import Units, count_targets, find_units, note_few_units
from probing.errors import ProbingError, file_error
from probing.terminal import Notes

Splits = dict[str, list[Any]]
"""Labelled texts, questions or trees."""

_SQUAD_PART = "squad_v1.1_part"


@dataclass(frozen=True)
class Source:
    """Where the data came from."""

    name: str
    description: str
    is_part: bool = False
    """Whether it is only a part of the task's data, so that its scores are not the task's."""


@dataclass(frozen=True)
class DownstreamCorpus:
    """A downstream task's splits."""

    source: Source
    splits: Splits
    rule: str = "auto"
    """The value of `data.units`."""

    @cached_property
    def units(self) -> dict[str, Units]:
        return {name: find_units(items, self.rule) for name, items in self.splits.items()}

    @cached_property
    def fingerprint(self) -> str:
        items = ([name, _content(item)] for name, items in self.splits.items() for item in items)
        units = ([name, self.units[name].unit_of] for name in self.scored)
        return fingerprints.of_values(chain(items, units))

    @property
    def scored(self) -> list[str]:
        return [name for name in self.splits if name != "train"]


@dataclass(frozen=True)
class Loader:
    """Reads the user's files, the open corpus or the sample."""

    downstream: DownstreamOptions
    data: DownstreamData
    notes: Notes
    eval_only: bool = False
    lineage: dict[str, Any] | None = None
    """Of a model that is only scored, so that it is not scored on what it was trained on."""

    def load(self) -> DownstreamCorpus:
        columns = Columns(split="none" if self.downstream.columns.split == "none" else None)
        reading = Reading(
            Task("dependencies", columns=columns), self.data.encoding, whole_trees=True
        )
        if self.data.files:
            source, found = self._own_files(reading)
        else:
            loaded = open_or_sample(self.data.source, lambda: self._open(reading), self.notes)
            source, found = loaded or self._sample()
        reading.report(self.notes)
        if self.eval_only:
            found.pop("train", None)
            self._note_training_data(source)
        source, kept = self._reduced(source, found)
        reading.note_read(_summary(kept), self.notes)
        self._check_labels(found, kept)
        self._note_overlap(kept)
        corpus = DownstreamCorpus(source, kept, self.data.units)
        for name in corpus.scored:
            note_few_units(name, kept[name], corpus.units[name].count, self.notes)
        return corpus

    def _reduced(self, source: Source, whole: Splits) -> tuple[Source, Splits]:
        """What `data.limit` or `data.subsample` leaves."""
        size = self.data.limit or self.data.subsample
        if not size or all(len(items) <= size for items in whole.values()):
            return source, whole
        kept = {
            name: [items[at] for at in sorted(splits.kept_units(self.data, len(items), name))]
            for name, items in whole.items()
        }
        title = splits.part_title(self.data, "examples", source.description)
        return Source(source.name, title, is_part=True), kept

    def _check_labels(self, whole: Splits, kept: Splits) -> None:
        counts, limit = _label_counts(kept), self.data.limit
        if self.data.files and self.downstream.name == "mnli":
            for name in kept:
                check_limit(whole[name], kept[name], limit, f"the {name} split")
        elif limit:
            labels.note_dropped(_label_counts(whole), counts, limit, self.notes)
        if counts.get("train") and not self.data.allow_unseen_labels:
            labels.refuse_unseen(counts, kept["train"][0].source, "downstream.columns.label")
        for name in (name for name in kept if name != "train"):
            labels.note_scored_split(name, counts[name], count_targets(kept[name]), self.notes)

    @property
    def _trained_on(self) -> dict[str, Any]:
        return self.lineage["data"] if self.lineage else {}

    def _sample(self) -> tuple[Source, Splits]:
        makers: dict[str, Callable[[], Splits]] = {
            "mnli": sample_pairs,
            "squad": sample_questions,
            "dep": lambda: sample_splits(Task("dependencies")),
        }
        return Source("sample", sample_title(self.data.source)), makers[self.downstream.name]()

    def _open(self, reading: Reading) -> tuple[Source, Splits]:
        if self.downstream.name == "dep":
            return Source("ud_ewt", "UD English-EWT r2.16"), ewt.load_treebank(reading)
        if self.downstream.name == "mnli":
            title = "a part of MNLI (the 10,071 pairs of TaxiNLI), so not MNLI's own scores"
            return Source("mnli_taxinli", title, True), self._cut(parts.taxinli(reading))
        if self.eval_only and self._trained_on.get("corpus") != _SQUAD_PART:
            return Source("squad_v1.1", "SQuAD v1.1, the whole dev set"), {"dev": parts.squad_dev()}
        title = "a part of SQuAD (its dev set, cut by article), so not SQuAD's own scores"
        return Source(_SQUAD_PART, title, True), self._cut(parts.squad_dev())

    def _own_files(self, reading: Reading) -> tuple[Source, Splits]:
        paths = {name: Path(path).expanduser() for name, path in self.data.files.items()}
        if "train" not in paths and not self.eval_only:
            raise ProbingError("Give data.train too, or set eval_only=true to score a model.")
        if self.downstream.name == "mnli" and "dev" in paths and "dev_mismatched" not in paths:
            twin = paths["dev"].parent / paths["dev"].name.replace("_matched", "_mismatched")
            if twin != paths["dev"] and twin.is_file():
                paths["dev_mismatched"] = twin
                self.notes.add("found_mismatched", f"{twin.name} is scored too.")
        found = {name: self._read(path, reading) for name, path in paths.items()}
        if self.downstream.name == "mnli":
            found = merge_spellings(found, self.data.merge_labels, self.notes)
        if self.downstream.name != "squad":
            found = splits.by_column(found, self.notes)
        if "train" in found:
            found = overlap.without_overlap(found, self.data.files, self.data.units, self.notes)
        if "train" in found and "dev" not in found:
            given = {name: items for name, items in found.items() if name != "train"}
            found = found | self._cut(found["train"], self.data.units) | given
        return Source("files", f"your files ({next(iter(paths.values())).name})"), found

    def _read(self, path: Path, reading: Reading) -> list[Any]:
        if path.is_dir() and self.downstream.name != "dep":
            raise file_error(path, None, "it is a folder. Give the file in it.")
        file = TextFile(path, self.data.encoding)
        items: list[Any]
        if self.downstream.name == "squad":
            items = [squad.composed(question, reading) for question in squad.read(file)]
        elif self.downstream.name == "mnli":
            items = read_texts(file, reading, self.downstream.columns)
        else:
            items = files.read_examples(path, reading)
        if self.downstream.name != "dep":
            files.note_encoding(file, reading)
        if not items:
            raise file_error(path, None, "it holds no labelled examples. Check the file.")
        return items

    def _cut(self, items: list[Any], rule: str | None = None) -> Splits:
        """Cut dev from train. The open corpora give no `rule`, so that their cuts never move."""
        seed = self._trained_on.get("seed", self.data.seed)
        if self.downstream.name == "dep":
            return splits.cut(items, ["dev"], seed, self.notes, rule=self.data.units)
        if self.downstream.name == "mnli":
            return splits.cut_texts(items, seed, self.notes, rule)
        return splits.cut_questions(items, seed, self.notes, rule)

    def _note_training_data(self, source: Source) -> None:
        trained_on, risk = self._trained_on.get("corpus"), None
        if source.name == "mnli_taxinli" and trained_on != source.name:
            risk = "dev holds pairs of MNLI's training set, and dev_mismatched none"
        elif source.name == "files" and trained_on == _SQUAD_PART:
            risk = "this model was trained on most of SQuAD's dev set"
        if risk:
            message = f"{risk}. A score on what a model was trained on is too high."
            self.notes.add("maybe_trained_on", message)

    def _note_overlap(self, found: Splits) -> None:
        seen = set(map(_wording, found.get("train", ())))
        for name in (name for name in found if name != "train"):
            count = sum(_wording(item) in seen for item in found[name])
            message = f"{count:,} of {len(found[name]):,} {name} examples also occur in train."
            self.notes.add("overlap", message, count)


def _label_counts(found: Splits) -> dict[str, Counter[str]]:
    """Only a classifier's rows have classes."""
    return {
        name: Counter(item.label for item in items if isinstance(item, LabelledText))
        for name, items in found.items()
    }


def _summary(found: Splits) -> str:
    items = [item for of_split in found.values() for item in of_split]
    classes = {label for counts in _label_counts(found).values() for label in counts}
    what = f"{len(items):,} examples with {count_targets(items):,} targets"
    return what + f" and {len(classes):,} labels" * bool(classes) + f" in {', '.join(found)}"


def _wording(item: Any) -> tuple[str, ...]:
    """What the model reads of an item, whatever its label."""
    if isinstance(item, squad.Question):
        return item.text.casefold(), item.context.casefold()
    is_text = isinstance(item, LabelledText)
    return tuple(map(str.casefold, item.texts if is_text else item.words))


def _content(item: Any) -> list[object]:
    """What makes two items equal; not where they were read. It names runs, so it must not move."""
    if isinstance(item, squad.Question):
        return [item.id, item.text, item.context, item.answers]
    if isinstance(item, LabelledText):
        return [item.texts, item.label]
    return [item.words, [(t.span1, t.span2, t.labels) for t in item.targets]]
