"""Read CoNLL-U treebanks, in any language, into examples with tags or dependency arcs."""

import unicodedata
from collections.abc import Iterator
from functools import partial

from probing.data import limits, trees
from probing.data.example import Example, Target
from probing.data.formats import conllu_rows
from probing.data.formats.conllu_rows import RowLayout, Sentence, Word
from probing.data.reading import Reading
from probing.data.text_file import TextFile
from probing.errors import quoted

_PUNCTUATION_TAGS = {"upos": ("PUNCT",), "xpos": ("''", ",", ".", ":", "``", "-LRB-", "-RRB-")}

# The keys under which the first file's choices are kept for the run's other files.
_POS_COLUMN = "pos column"
_PUNCTUATION_BY_FORM = "punctuation by form"


def recognise(head: list[str]) -> bool:
    """Tell whether the columns are declared, or most rows are numbered and have eight or more."""
    rows = conllu_rows.word_lines(head)
    fitting = [
        row
        for row in rows
        if conllu_rows.ROW_START.match(row) and len(row.split()) >= conllu_rows.FEWEST_COLUMNS
    ]
    return any(map(conllu_rows.DECLARATION.match, head)) or len(fitting) > len(rows) / 2


def recognise_narrow(head: list[str]) -> bool:
    """Tell whether the rows could be CoNLL-U's with some columns left out."""
    rows = conllu_rows.word_lines(head)
    first_ids = [row.split("\t")[0] for row in rows[:2]]
    are_numbered = all(conllu_rows.ROW_START.match(row) and row.count("\t") > 1 for row in rows)
    return first_ids == ["1", "2"] and are_numbered


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    """Yield an example for each sentence, with its tags or its arcs as targets."""
    task = reading.task
    layout = conllu_rows.find_layout(file, reading)
    if task.name == "pos" and _POS_COLUMN not in reading.choices:
        reading.choices[_POS_COLUMN] = _choose_pos_column(_all_words(file, layout), reading)
        reading.describe(f"labels from {reading.choices[_POS_COLUMN].upper()}")
    if task.name == "morphology":
        _note_absent_feature(file, layout, reading)
    if task.is_tree:
        _choose_punctuation_rule(file, layout, reading)

    for sentence in conllu_rows.read_sentences(file, layout):
        if conllu_rows.needs_heads(task):
            targets = tuple(_arc_targets(sentence, file, reading))
        else:
            targets = tuple(_tag_targets(sentence, reading))
        line = sentence.words[0].line
        sentence_id = sentence.sent_id or f"{file.path.name}:{line}"
        yield Example(sentence.forms, targets, str(file.path), line, sentence.document, sentence_id)


def _all_words(file: TextFile, layout: RowLayout) -> Iterator[Word]:
    for sentence in conllu_rows.read_sentences(file, layout):
        yield from sentence.words


def _choose_pos_column(words: Iterator[Word], reading: Reading) -> str:
    """Return the column that the user chose, or `xpos` if most words have one, or else `upos`."""
    if reading.task.column != "auto":
        return reading.task.column
    has_xpos = [_is_filled(word.xpos) for word in words]
    if sum(has_xpos) > len(has_xpos) / 2:
        return "xpos"
    reading.count("upos", "the words have no XPOS tags, or few, so their UPOS tags are the labels.")
    return "upos"


def _note_absent_feature(file: TextFile, layout: RowLayout, reading: Reading) -> None:
    """If no word has the task's morphological feature, say which features the file has."""
    feature = reading.task.feature
    present: set[str] = set()
    for word in _all_words(file, layout):
        if _feature_value(word, feature):
            return
        present.update(pair.split("=")[0] for pair in word.feats.split("|"))
    names = ", ".join(sorted(present - {"_"})) or "none"
    message = f"no word has the feature {feature} in {file.path}, which has: {names}"
    reading.count("feature_absent", message)


def _choose_punctuation_rule(file: TextFile, layout: RowLayout, reading: Reading) -> None:
    """Decide whether punctuation is told by its tags or by its characters, and note its absence."""
    is_punctuation = partial(_is_punctuation, reading=reading)
    if _PUNCTUATION_BY_FORM not in reading.choices:
        is_tagged = any(map(is_punctuation, _all_words(file, layout)))
        by_form = not is_tagged and any(map(_looks_like_punctuation, _all_words(file, layout)))
        reading.choices[_PUNCTUATION_BY_FORM] = by_form
        if by_form:
            reading.describe("no word is tagged as punctuation, so that is found by its characters")
    if not any(map(is_punctuation, _all_words(file, layout))):
        column = reading.task.punctuation
        tags = " ".join(_PUNCTUATION_TAGS[column])
        reading.count(
            "no_punctuation",
            f"no word of {file.path} has the {column.upper()} {tags}, so any punctuation is "
            "scored. See task.punctuation.",
        )


def _arc_targets(sentence: Sentence, file: TextFile, reading: Reading) -> Iterator[Target]:
    """Yield a target for each word, where span1 is the word and span2 its head.

    The label is the relation. For a tree task, it only says whether the word is punctuation.
    """
    heads = list(_head_indices(sentence, file))
    if reading.needs_trees:
        if len(heads) > limits.TREE_WORDS:
            cause = f"the tree has over {limits.TREE_WORDS:,} words. Divide it into sentences."
            raise file.error(sentence.words[0].line, cause)
        fault = trees.tree_fault(heads)
        if fault:
            index, cause = fault
            raise file.error(sentence.words[index].line, cause)
    for index, (word, head) in enumerate(zip(sentence.words, heads, strict=True)):
        if reading.task.is_tree:
            label = trees.PUNCTUATION if _is_punctuation(word, reading) else trees.WORD
        elif _is_filled(word.deprel):
            label = word.deprel
        else:
            raise file.error(word.line, "the word has no DEPREL. Give every word its relation.")
        yield Target((index, index + 1), (head, head + 1), (label,))


def _head_indices(sentence: Sentence, file: TextFile) -> Iterator[int]:
    """Yield the index of each word's head, counted from 0. The root is its own head."""
    valid = {str(position) for position in range(len(sentence.words) + 1)}
    for index, word in enumerate(sentence.words):
        if word.head not in valid or word.head == str(index + 1):
            raise file.error(
                word.line,
                f"the HEAD is {quoted(word.head)}. It must be 0 for the root, "
                f"or the ID of another of the sentence's {len(sentence.words)} words.",
            )
        yield index if word.head == "0" else int(word.head) - 1


def _is_punctuation(word: Word, reading: Reading) -> bool:
    if reading.choices.get(_PUNCTUATION_BY_FORM):
        return _looks_like_punctuation(word)
    column = reading.task.punctuation
    return getattr(word, column) in _PUNCTUATION_TAGS[column]


def _looks_like_punctuation(word: Word) -> bool:
    return all(unicodedata.category(character).startswith("P") for character in word.form)


def _tag_targets(sentence: Sentence, reading: Reading) -> Iterator[Target]:
    """Yield a target for each word that has a part of speech, or the morphological feature."""
    feature = reading.task.feature if reading.task.name == "morphology" else None
    column = reading.choices.get(_POS_COLUMN, "")
    for index, word in enumerate(sentence.words):
        tag = _feature_value(word, feature) if feature else getattr(word, column)
        if _is_filled(tag):
            yield Target((index, index + 1), None, (tag,))
        else:
            what = feature or f"{column} tag"
            reading.count("untagged_words", f"{{n}} words have no {what}, so they are no targets.")


def _feature_value(word: Word, name: str | None) -> str:
    """Return the value of a feature in FEATS, such as `Plur` for `Number`, or "" if it has none."""
    pairs = (pair.partition("=") for pair in word.feats.split("|"))
    return next((value for key, _, value in pairs if key == name), "")


def _is_filled(cell: str) -> bool:
    """Return whether a cell holds a value. CoNLL-U writes `_` for none."""
    return cell.strip() not in ("", "_")
