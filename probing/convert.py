"""python -m probing.convert: write a corpus file as jiant's edge JSONL."""

import gzip
import json
from pathlib import Path
from typing import Any

from probing import atomic
from probing.cli.launch import launch
from probing.cli.schema import ConvertSettings
from probing.data import loader
from probing.data.checks import check_targets
from probing.data.corpus import Corpus, Origin
from probing.data.example import Example
from probing.data.formats import jiant
from probing.data.reading import Reading
from probing.data.spellings import merge_spellings
from probing.data.splits import Split
from probing.data.task import Task
from probing.errors import file_error
from probing.reporting.suggested_command import NextStep
from probing.reporting.writers.terminal import print_next_step
from probing.terminal import Notes, results


def _convert(settings: ConvertSettings) -> None:
    """Read the input under the task's settings, and write one JSON line for each example."""
    source, output = Path(settings.input).expanduser(), Path(settings.output).expanduser()
    _check_output(output, source, settings.force)
    corpus = _load(source, settings, Notes())
    split = corpus.splits["train"]
    # json.dumps writes only ASCII, which suits jiant: it opens files in the locale's encoding.
    lines = [json.dumps(_record(example, corpus.multi_label)) + "\n" for example in split.examples]
    if output.exists() and not output.is_file():  # It is a pipe, or /dev/stdout.
        output.write_text("".join(lines))
        return
    _write(output, "".join(lines).encode())
    results.say(
        f"The {len(lines):,} records hold {split.sentences:,} sentences and {split.targets:,} "
        f"labelled targets, with {len(corpus.labels):,} different labels."
    )
    results.print(f"Wrote {output}")
    print_next_step(_check_step(settings.task, output))


def _check_step(task: Task, output: Path) -> NextStep:
    """Return the step that reads the written file as a probe would."""
    keys: dict[str, object] = {"task": task.name, "data.train": output}
    if task.is_regression:
        keys["task.objective"] = task.objective
    return NextStep("see what a probe would read from it", "check", keys)


def _check_output(output: Path, source: Path, force: bool) -> None:
    """Refuse an output that is a folder, or that would overwrite a file unasked."""
    if output.is_dir():
        raise file_error(output, None, "the output is a folder. Name a file in it.")
    if output.exists() and source.exists() and output.samefile(source):
        raise file_error(output, None, "the output is the input. Name another file.")
    if output.is_file() and not force:
        raise file_error(output, None, "it exists. Name another file, or set force=true.")


def _load(source: Path, settings: ConvertSettings, notes: Notes) -> Corpus:
    """Return all the labelled examples of the input, uncut, as a corpus's train split."""
    reading = Reading(settings.task, settings.encoding)
    records = loader.read_source(str(source), reading)
    reading.report(notes)
    # A table's rows without a label are left out. `info.row` keeps the others' numbers.
    examples = loader.labelled_examples_of(str(source), records, reading)
    if settings.task.has_classes:
        examples = merge_spellings(
            {"train": examples}, settings.merge_labels, notes, reading.has_tag_set
        )["train"]
    split = Split.from_examples(examples)
    corpus = Corpus(settings.task, Origin("files", source.name), {"train": split})
    check_targets(corpus, examples)

    reading.note_read(f"{split.sentences:,} texts with {split.targets:,} targets", notes)
    spaced = sum(len(word.split()) != 1 for example in examples for word in example.words)
    message = f"{spaced:,} words hold spaces, so jiant sees several tokens; their spans cover all."
    notes.add("spaced_words", message, spaced)
    return corpus


def _record(example: Example, multi_label: bool) -> dict[str, Any]:
    """Return an example as a jiant record.

    Its split is written too, so that a run on the output does not train on test rows.
    """
    record = jiant.to_record(example, multi_label)
    info = record.get("info", {})
    if example.split is not None and isinstance(info, dict):
        record["info"] = info | {"split": example.split}
    return record


def _write(output: Path, content: bytes) -> None:
    """Replace the output in one step, compressed if its name ends in `.gz`."""
    try:
        with atomic.replacing(output) as scratch:
            scratch.write_bytes(gzip.compress(content) if output.suffix == ".gz" else content)
    except OSError as error:
        raise file_error(output, None, f"it cannot be written ({error.strerror}).") from error


def main() -> None:
    """Run the command with the arguments of the command line."""
    launch("convert", _convert)


if __name__ == "__main__":
    main()
