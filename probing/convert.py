"""python -m probing.convert: write a corpus file as jiant's edge JSONL."""

import gzip
import json
from pathlib import Path
from typing import Any

from probing import atomic
from probing.cli.launch import launch
from probing.cli.schema import ConvertSettings
from probing.data.corpus import Corpus, Origin
from probing.data.example import Example
from probing.data.files import read_examples, require_targets
from probing.data.formats import jiant
from probing.data.reading import Reading
from probing.data.spellings import merge_spellings
from probing.data.splits import Split
from probing.errors import file_error
from probing.terminal import Notes, results


def _convert(settings: ConvertSettings) -> None:
    source, output = Path(settings.input).expanduser(), Path(settings.output).expanduser()
    if output.is_dir():
        raise file_error(output, None, "the output is a folder. Name a file in it.")
    if output.exists() and source.exists() and output.samefile(source):
        raise file_error(output, None, "the output is the input. Name another file.")
    if output.is_file() and not settings.force:
        raise file_error(output, None, "it exists. Name another file, or set force=true.")

    reading, notes = Reading(settings.task, settings.encoding), Notes()
    examples = read_examples(source, reading)
    reading.report(notes)
    require_targets(source, examples, settings.task)
    # A table's rows without a label are left out. `info.row` keeps the others' numbers.
    examples = [example for example in examples if example.targets or not example.texts]
    if settings.task.has_classes:
        splits = {"train": examples}
        splits = merge_spellings(splits, settings.merge_labels, notes, reading.has_tag_set)
        examples = splits["train"]
    split = Split.of(examples)
    corpus = Corpus(settings.task, Origin("files", source.name, None), {"train": split})
    corpus.check_targets()
    reading.note_read(f"{split.sentences:,} texts with {split.targets:,} targets", notes)
    spaced = sum(len(word.split()) != 1 for example in examples for word in example.words)
    message = f"{spaced:,} words hold spaces, so jiant sees several tokens; their spans cover all."
    notes.add("spaced_words", message, spaced)

    # ASCII only: jiant opens files in the locale's encoding.
    text = "".join(json.dumps(_record(e, corpus.multi_label)) + "\n" for e in examples)
    if output.exists() and not output.is_file():  # A pipe, or /dev/stdout.
        output.write_text(text)
        return
    try:
        with atomic.replacing(output) as scratch:
            content = text.encode()
            scratch.write_bytes(gzip.compress(content) if output.suffix == ".gz" else content)
    except OSError as error:
        raise file_error(output, None, f"it cannot be written ({error.strerror}).") from error
    results.print(
        f"Wrote {output}: {len(examples):,} records, {split.sentences:,} sentences, "
        f"{split.targets:,} targets, {len(corpus.labels):,} labels."
    )


def _record(example: Example, multi_label: bool) -> dict[str, Any]:
    """The split is written too, so that a run on the output does not train on test rows."""
    record = jiant.to_record(example, multi_label)
    if example.split is not None and isinstance(record.get("info", {}), dict):
        record["info"] = record.get("info", {}) | {"split": example.split}
    return record


def main() -> None:
    launch("convert", _convert)


if __name__ == "__main__":
    main()
