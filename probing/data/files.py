"""Read the user's file or folder, recognising each format by its content."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from probing.data import limits, numbers
from probing.data.example import Example
from probing.data.formats import conll2012, conllu, jiant, semeval, tacred, tag_schemes, tags, trees
from probing.data.reading import Interner, Reading, first_rows
from probing.data.tables import delimited, frames, rows
from probing.data.tables import examples as table
from probing.data.tables.columns import NONE, Schema, has_span
from probing.data.tables.split_column import SPLIT_NAMES
from probing.data.task import EDGE_TASKS, TEXT_TASKS, TREE_TASKS, Task
from probing.data.text_file import TextFile
from probing.errors import ProbingError, file_error, quoted

_TARGETS_KEY = re.compile(r'"targets"\s*:')
_TAG_SET_TASKS = ("pos", "morphology", "constituents")
_TO_READ_AS_ONE = (
    f"To read the files as one, set task.columns.split={NONE}, or in fine-tuning "
    f"downstream.columns.split={NONE}."
)
_CONLL_FILE = re.compile(r".*conll(\.gz)?")
_NOT_DATA = re.compile(r"(readme|licen[cs]e|labels\.txt|thumbs\.db|desktop\.ini).*", re.IGNORECASE)


@dataclass(frozen=True)
class Format:
    """A reader, and the tasks that its files have labels for."""

    name: str
    tasks: tuple[str, ...]
    read: Callable[[TextFile, Reading], Iterator[Example]]


JIANT = Format("jiant JSONL", EDGE_TASKS, jiant.read)
CONLLU = Format("CoNLL-U", ("pos", "dependencies", "morphology", *TREE_TASKS), conllu.read)
TREES = Format("Penn-style trees", ("constituents", "pos"), trees.read)
TAGS = Format("tag columns", ("entities", "custom", "pos"), tags.read)
CONLL2012 = Format(
    "CoNLL-2012", ("srl", "coref", "entities", "constituents", "pos"), conll2012.read
)
SEMEVAL = Format("SemEval-2010 task 8", ("relations",), semeval.read)
TACRED = Format("TACRED JSON", ("relations", "custom"), tacred.read)
TABLE = Format("a table", EDGE_TASKS + TEXT_TASKS, table.read)
FORMATS = {
    "jiant": JIANT,
    "conllu": CONLLU,
    "trees": TREES,
    "tags": TAGS,
    "conll2012": CONLL2012,
    "semeval": SEMEVAL,
    "tacred": TACRED,
    "table": TABLE,
}


def read_examples(path: Path, reading: Reading) -> list[Example]:
    """The examples of a file, or of every file in a folder."""
    if not path.is_dir():
        return _read_file(path, reading)
    files = files_in(path, reading)
    split_of_file = _splits_by_name(path, files, reading)
    examples: list[Example] = []
    for file in files:
        name = file.relative_to(path).as_posix()
        for example in _read_file(file, reading):
            document, split = example.document or name, example.split or split_of_file.get(file)
            examples.append(replace(example, document=document, split=split, row=len(examples)))
    return examples


def _splits_by_name(folder: Path, files: Sequence[Path], reading: Reading) -> dict[Path, str]:
    """In a folder such as a treebank's, the names of the files say which split each holds."""
    if reading.task.columns.split is not None:
        return {}
    splits = {}
    for file in files:
        words = re.split(r"[\W_]+", str(file.relative_to(folder)).casefold())
        # The outermost name counts, so that train/test_flight.txt is in train.
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
        if split is not None:
            splits[file] = split
    named = set(splits.values())
    if "train" not in named or len(named) < 2:
        return {}
    if len(splits) < len(files):
        # A stray word among many documents' names says nothing about splits.
        if len(splits) < len(files) / 2:
            return {}
        unnamed = next(file for file in files if file not in splits)
        raise file_error(
            folder,
            None,
            f"its files are named for train, dev or test, but {unnamed.name} is not. Move that "
            f"file. {_TO_READ_AS_ONE}",
        )
    message = f"the names of the files in {folder} give their splits. {_TO_READ_AS_ONE}"
    reading.count("split_column_found", message)
    return splits


def read_frame(key: str, frame: object, reading: Reading) -> list[Example]:
    """The examples of a table in memory, which messages call by its key."""
    if reading.needs_trees:
        raise file_error(key, None, "this is a table, which holds no trees. Give a CoNLL-U file.")
    if reading.task.format not in ("auto", "table"):
        cause = f"this is a table, but task.format={reading.task.format}. Leave that key out."
        raise file_error(key, None, cause)
    schema = Schema.of_probe(reading.task, reading.optional)
    reading.choices.setdefault("format", TABLE)
    reading.describe(TABLE.name)
    opened = frames.open_frame(key, frame, schema, reading)
    return _numbered(table.read_table(opened, schema, reading), reading)


def require_targets(path: Path | str, examples: Sequence[Example], task: Task) -> None:
    """Refuse a file that gives the task nothing to learn or score."""
    if not any(example.targets for example in examples):
        cause = f"it has no targets for task={task.name}. Check that it holds that annotation."
        if examples and examples[0].extra:
            keys = quoted(list(examples[0].extra))
            cause += f" If one of the keys {keys} is the label, name it with task.columns.label."
        raise file_error(path, None, cause)


def recognise(file: TextFile, reading: Reading) -> Format:
    """The format that `task.format` names, or else the one that the first lines fit."""
    task = reading.task
    if task.format != "auto":
        return FORMATS[task.format]
    if rows.is_binary(file):
        return TABLE
    if rows.is_json(file):
        return _json_format(file, Schema.of_probe(task, reading.optional))
    head = file.head()
    written = [line for line in head if line.strip()]
    if not written:
        raise file.error(None, "the file is empty. Give one that holds examples.")
    if found := _table_or_tags(file, head, reading):
        return found
    if not reading.needs_labels and _is_unlabelled_table(head, reading):
        return TABLE
    given = [str(x) for x in (task.columns.text, task.columns.label) if x is not None]
    has_words = not _has_text_column(written)
    # The stricter tests come first.
    for found, fits in (
        (TAGS, any(map(str.isdecimal, given))),
        (TREES, trees.recognise(head)),
        (SEMEVAL, semeval.recognise(written)),
        (CONLL2012, has_words and conll2012.recognise(head)),
        (TAGS, task.name in TAGS.tasks and task.columns.label and conllu.recognise(head)),
        (CONLLU, task.name in CONLLU.tasks and task.conllu_columns),
        # A CoNLL-U file may carry chunk tags in its last column.
        (CONLLU, has_words and task.name in CONLLU.tasks and conllu.recognise(head)),
        (TAGS, tags.recognise_chunks(head)),
        (CONLLU, has_words and conllu.recognise(head)),
        (JIANT, any(jiant.recognise([line]) for line in written)),
        (TAGS, task.name in TAGS.tasks and tags.recognise_plain(head)),
        (CONLLU, has_words and conllu.recognise_narrow(head)),
        (TAGS, tags.recognise_plain(head)),
    ):
        if fits:
            return found
    raise file.error(
        head.index(written[0]) + 1,
        f"it starts like none of the known formats ({', '.join(FORMATS)}); task.format names one. "
        "A table needs a header with 'text' and 'label', or task.columns.text and "
        f"task.columns.label, each a header or a position from 1. {first_rows(written)}",
    )


def note_encoding(file: TextFile, reading: Reading) -> None:
    """Say so if the file's encoding was a guess."""
    if not rows.is_binary(file) and file.guessed_encoding:
        message = (
            f"{{n}} file(s) have no byte-order mark, and are read as {file.guessed_encoding}; "
        )
        key = "encoding" if reading.words_only else "data.encoding"
        reading.count("guessed_encoding", f"{message}{key} names another.")


def _json_format(file: TextFile, schema: Schema) -> Format:
    """jiant's records have `targets`, though some may leave the key out."""
    try:
        _, first = next(rows.objects(file))
    except ProbingError:
        if rows.is_array(file):
            raise
        return JIANT  # Its reader says what is wrong with the line.
    fits = schema.fits(list(first))
    if fits and {"label", "good"} & schema.user_choices.keys():
        return TABLE
    if tacred.recognise(first):
        return TACRED
    if rows.is_array(file):
        return JIANT if "targets" in first else TABLE
    if any(_TARGETS_KEY.search(line) for _, line in file.lines()):
        return JIANT
    return JIANT if "text" in first and not fits and not schema.user_choices else TABLE


def _table_or_tags(file: TextFile, head: list[str], reading: Reading) -> Format | None:
    """Both have a column of text and one of labels, but tag columns hold words, in blocks."""
    task, schema = reading.task, Schema.of_probe(reading.task)
    if (start := delimited.find_header(head, schema)) is None:
        return None
    header, delimiter = start
    found = {role: at[0] for role, at in schema.candidates(header.names).items() if at}
    if (
        has_span(schema.user_choices if schema.by_position else found)
        or {"text2", "good"} & found.keys()
    ):
        return TABLE
    body = [line for line in head[header.line :] if not line.startswith("# ")]
    cells = [row for _, row in delimited.split_head(body, delimiter)]
    if header.line and all(any(row[len(header.names) :]) for row in cells):
        cells = [row[1:] for row in cells]  # R's row names.
    texts, labels = (
        ["".join(r[found[x] : found[x] + 1]) for r in cells] for x in ("text", "label")
    )
    blocks = sum(written for written, _ in groupby(body, lambda line: bool(line.strip())))
    in_blocks, counts = 1 < blocks < len(texts), Counter(labels)
    if schema.by_position and in_blocks and delimiter == "|":  # Features, between spaces.
        return TAGS
    is_short = schema.by_position or sum(len(text.split()) for text in texts) < 1.5 * len(texts)
    if not (is_short and tags.holds_words(texts)):
        return TABLE
    has_chunks = tag_schemes.marked_scheme(counts) and tag_schemes.types(counts)
    if delimiter == "\t" and (in_blocks or has_chunks):
        return TAGS
    if not has_chunks:
        if not schema.by_position:
            return TABLE
        if delimiter == "\t" and (task.name != "custom" or reading.choices.get("format") is TAGS):
            return TAGS
    raise file.error(
        None,
        "each row holds about one word. If each is a text of its own, set task.format=table. If "
        "they make sentences, put tabs between the columns and a blank line between sentences, or "
        f"for one sentence set task.format=tags. {first_rows(head)}",
    )


def _is_unlabelled_table(head: list[str], reading: Reading) -> bool:
    """Its header must come first, since `text` may be a word of any other format."""
    schema = Schema.of_probe(reading.task, reading.optional)
    blocks = [list(x) for written, x in groupby(head, lambda line: bool(line.strip())) if written]
    if schema.by_position:
        return len(blocks) == 1
    return delimited.find_header(blocks[0][:1], schema) is not None


def _has_text_column(lines: list[str]) -> bool:
    """A numbered sentence has as many words as a CoNLL row has columns."""
    split = [line.split("\t") for line in lines if not line.startswith("#")]
    if not split or not all(1 < len(cells) < 8 for cells in split):
        return False
    return not all(map(tags.holds_words, zip(*split, strict=False)))


def _read_file(path: Path, reading: Reading) -> list[Example]:
    file = TextFile(path, reading.encoding)
    found = recognise(file, reading)
    if reading.needs_trees and found is not CONLLU:
        raise file.error(None, f"this is {found.name}, which holds no trees. Give a CoNLL-U file.")
    if reading.task.name not in found.tasks:
        cause = f"this is {found.name}, which has no labels for task={reading.task.name}. "
        cause += f"Use one of: task={', task='.join(found.tasks)}."
        if found is CONLLU and reading.task.name in TAGS.tasks:
            cause += " Or choose a column with task.columns.label=N."
        raise file.error(None, f"{cause} If it has another format, name that with task.format.")
    note_encoding(file, reading)
    reading.choices.setdefault("format", found)
    reading.describe(found.name)
    if found in (CONLLU, TREES, CONLL2012) or reading.task.name in _TAG_SET_TASKS:
        reading.has_tag_set = True
    return _numbered(found.read(file, reading), reading)


def _numbered(read: Iterable[Example], reading: Reading) -> list[Example]:
    """What holds for the examples of every source."""
    examples, interned = [], Interner(reading)
    for row, example in enumerate(read):
        if len(example.words) > limits.SENTENCE_WORDS:
            raise example.error(f"the text has over {limits.SENTENCE_WORDS:,} words. Divide it.")
        if reading.task.is_regression:
            example = numbers.with_numbers(example, strict=reading.needs_labels)
        examples.append(interned.intern(example, row))
    return examples


def files_in(folder: Path, reading: Reading) -> list[Path]:
    """A CoNLL-2012 tree holds skeletons and automatic copies of each document too."""
    everything = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(folder).parts)
    )
    files = [path for path in everything if not _NOT_DATA.fullmatch(path.name)]
    if conll := [path for path in files if _CONLL_FILE.fullmatch(path.name)]:
        gold = {path.parent / _stem(path) for path in conll if "gold_conll" in path.name}
        files = [p for p in conll if "auto_conll" not in p.name or p.parent / _stem(p) not in gold]
    if not files:
        raise file_error(folder, None, "the folder holds no data files. Check the path.")
    if skipped := sorted(set(everything) - set(files)):
        message = f"{{n}} files in {folder} are not read, such as {skipped[0].name}."
        reading.count("skipped_files", message, len(skipped))
    return files


def _stem(path: Path) -> str:
    return path.name.split(".")[0]
