"""Read tag columns, with a word and its tags on each line, choosing the columns of both."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from probing.data.example import Example, Target
from probing.data.formats import tag_lines, tag_schemes
from probing.data.formats.tag_lines import TagGrid
from probing.data.reading import Reading
from probing.data.tables.columns import find_columns, plain_name
from probing.data.task import Task
from probing.data.text_file import TextFile
from probing.errors import quoted

_PHRASE_TYPES = {"NP", "VP", "PP", "NC", "VC", "PC"}
_FEWEST_WORDS_TO_JUDGE = 30
_LARGEST_TAG_SET = 100
_CHARACTERS_IN_AN_UNSPACED_WORD = 8


def recognise_chunks(head: list[str]) -> bool:
    """Tell whether the lines hold words, and some column has tags such as B-PER."""
    columns = tag_lines.head_columns(head)
    if not columns or not all(map(holds_words, columns)):
        return False
    # The first column usually holds the words, so a bare B or I there proves nothing.
    first, *others = columns
    has_chunk_tags = any(tag_schemes.marked_scheme(Counter(column)) for column in others)
    return has_chunk_tags or tag_schemes.has_typed_chunks(first)


def recognise_plain(head: list[str]) -> bool:
    """Tell whether the lines hold words in blocks, in two to four even columns."""
    rows = tag_lines.head_rows(head)
    column_count = tag_lines.count_columns(rows) if rows else 0
    even_rows = [row for row in rows if len(row) >= column_count and not any(row[column_count:])]
    has_blank_lines = any(not line.strip() for line in head)
    return (
        2 <= column_count <= 4
        and len(even_rows) >= 0.9 * len(rows)
        and has_blank_lines
        and all(map(holds_words, tag_lines.head_columns(head)))
    )


def holds_words(cells: Sequence[str]) -> bool:
    """Tell whether the cells are single words on average, as opposed to sentences.

    Some languages have spaces inside words, and some have none between them.
    """
    word_counts = []
    for cell in cells:
        by_length = 0 if cell.isascii() else len(cell) // _CHARACTERS_IN_AN_UNSPACED_WORD
        word_counts.append(max(len(cell.split()), by_length))
    return not word_counts or fmean(word_counts) < 1.8


def read(file: TextFile, reading: Reading) -> Iterator[Example]:
    """Yield an example for each block of lines, with its tags or chunks as targets."""
    grid = tag_lines.read_grid(file, reading)
    if grid is None:
        return
    word_column = _choose_word_column(grid, reading.task)
    blank_words = sum(not cell.strip() for cell in grid.columns[word_column])
    reading.count("blank_words", "{n} words are blank. They keep their places.", blank_words)
    if not reading.words_only:
        tag_column = _choose_tag_column(grid, word_column, reading)
        scheme = tag_schemes.choose(file, grid.columns[tag_column], tag_column + 1, reading)
        reading.describe(
            f"words from column {word_column + 1}, {scheme.title} from column {tag_column + 1}"
        )
    for document, rows in grid.sentences:
        targets: tuple[Target, ...] = ()
        if not reading.words_only:
            tags = [(number, cells[tag_column]) for number, cells in rows]
            targets = tuple(scheme.targets(file, tags))
        words = tuple(cells[word_column] for _, cells in rows)
        line, _ = rows[0]
        yield Example(words, targets, str(file.path), line, document, f"{file.path.name}:{line}")


def _users_column(grid: TagGrid, role: str, choice: str | None) -> int | None:
    """Return the column that the user chose for the role, by its position or its header."""
    if choice is None:
        return None
    column_count = len(grid.columns)
    names = [""] * column_count if str(choice).isdecimal() else grid.names
    columns = find_columns(str(choice), names)
    if len(columns) != 1:
        headers = f", or one of {', '.join(grid.names)}" if grid.names else ""
        raise grid.error(
            f"task.columns.{role}={choice}: for tag columns, give 1 to {column_count}{headers}."
        )
    return columns[0]


def _choose_word_column(grid: TagGrid, task: Task) -> int:
    """Return the column of the words, and refuse one that holds whole texts."""
    column = _users_column(grid, "text", task.columns.text)
    if column is None:
        column = _guess_word_column(grid, _users_column(grid, "label", task.columns.label))
    if task.format != "tags" and not holds_words(grid.columns[column]):
        raise grid.error(
            f"column {column + 1} holds texts, not words. For a table, give both task.columns.text "
            "and task.columns.label; for tag columns, set task.format=tags."
        )
    return column


def _guess_word_column(grid: TagGrid, tag_column: int | None) -> int:
    """Return the column headed `word` or the like, or else the first without chunk tags."""
    candidates = [column for column in grid.content_columns if column != tag_column]
    headed = [
        column
        for column, name in enumerate(grid.names)
        if column in candidates and plain_name(name) in tag_lines.WORD_HEADERS
    ]
    without_chunks = (
        column
        for column in headed + candidates
        if not tag_schemes.has_typed_chunks(grid.columns[column])
    )
    word_column = next(without_chunks, candidates[0])
    if not _looks_like_words(grid, word_column):
        raise grid.error(
            f"column {word_column + 1} seems to hold ids or tags, not words. Give their position "
            "with task.columns.text=N, and the tags' with task.columns.label=N."
        )
    return word_column


def _looks_like_words(grid: TagGrid, column: int) -> bool:
    """Tell words from the plain tags or sentence ids that may stand in a column before them."""
    cells = grid.columns[column]
    numbers = sum(map(str.isdecimal, cells)) if len(grid.columns) > 2 else 0
    if len(cells) > 3 and (numbers > 0.7 * len(cells) or cells.count("O") > 0.4 * len(cells)):
        return False
    # A sentence id is the same for all the words of a sentence.
    long_sentences = [rows for _, rows in grid.sentences if len(rows) > 2]
    are_constant = (len({row[column] for _, row in rows}) == 1 for rows in long_sentences)
    if len(long_sentences) > 1 and all(are_constant):
        return False
    # Words are more varied than tags.
    distinct = len(set(cells))
    if len(cells) < _FEWEST_WORDS_TO_JUDGE or distinct > _LARGEST_TAG_SET:
        return True
    varieties = [len(set(other)) for other in grid.columns if not tag_lines.are_word_ids(other)]
    return 2 * distinct > max(varieties, default=0)


def _choose_tag_column(grid: TagGrid, word_column: int, reading: Reading) -> int:
    """Return the column of the labels.

    The first file chooses for the others, so that all splits have one kind of tag.
    """
    chosen = _users_column(grid, "label", reading.task.columns.label)
    if chosen is not None:
        return chosen
    candidates = [column for column in grid.content_columns if column != word_column]
    choice_key = ("tag column", len(grid.columns), word_column, *grid.names)
    tag_column: int | None = reading.choices.get(choice_key)
    if tag_column is None:
        tag_column = _guess_tag_column(grid, candidates, word_column, reading.task)
        _refuse_lemmas(grid, word_column, tag_column)
        if tag_schemes.count_tagged(Counter(grid.columns[tag_column])):
            reading.choices[choice_key] = tag_column
    if len(candidates) > 1:
        reading.count(
            "tag_column",
            f"the words are read from column {word_column + 1} and the tags from column "
            f"{tag_column + 1}; task.columns.label=N chooses another.",
        )
    first_tag, *other_tags = grid.columns[tag_column]
    may_have_header = not grid.names and reading.task.columns.header is None
    others_repeat = len(other_tags) > 10 * len(set(other_tags))
    if may_have_header and others_repeat and first_tag not in other_tags:
        reading.count(
            "maybe_header",
            f"{grid.file.path} starts with the tag {quoted(first_tag)}, which no other word has. "
            "If that line is a header, set task.columns.header=true.",
        )
    return tag_column


def _guess_tag_column(grid: TagGrid, candidates: list[int], word_column: int, task: Task) -> int:
    """Return the likeliest column of labels, and refuse a file in which another is as likely.

    For `pos` it is the column after the words. Otherwise it is the last column of chunk tags, or,
    without such, the last column that tags any word.
    """
    if task.name == "pos":
        return next((column for column in candidates if column > word_column), candidates[-1])
    tags = {column: Counter(grid.columns[column]) for column in candidates}
    tagged = {column: tag_schemes.count_tagged(tags[column]) for column in candidates}
    chunk_tags = {
        column: tags[column] for column in tags if tag_schemes.marked_scheme(tags[column])
    }
    if chunk_tags:
        best, rivals = _rank_chunk_columns(chunk_tags, tagged, task)
    else:
        best, rivals = _rank_plain_columns(tags, tagged)
    if rivals:
        raise grid.error(
            f"the labels could be in column {rivals[0] + 1}, which tags {tagged[rivals[0]]:,} "
            f"words, or in column {best + 1}, which tags {tagged[best]:,}. "
            "Choose with task.columns.label=N."
        )
    return best


def _rank_chunk_columns(
    tags: Mapping[int, Counter[str]], tagged: Mapping[int, int], task: Task
) -> tuple[int, list[int]]:
    """Return the last column of chunk tags, and the columns of entities that rival it."""
    # CoNLL-2003 has a full column of phrases before its entities, and that is no rival.
    entity_columns = [
        column
        for column in tags
        if tagged[column] and not tag_schemes.types(tags[column]) & _PHRASE_TYPES
    ]
    best = max(column for column in tags if tagged[column] or not entity_columns)
    if task.name == "entities" and best not in entity_columns:
        return best, entity_columns
    return best, [column for column in entity_columns if tagged[column] > tagged[best]]


def _rank_plain_columns(
    tags: Mapping[int, Counter[str]], tagged: Mapping[int, int]
) -> tuple[int, list[int]]:
    """Return the last column that tags any word, and the fuller columns that rival it."""
    best = max((column for column in tags if tagged[column]), default=max(tags))
    # A column such as CoNLL-U's MISC is mostly blanks and remarks like `SpaceAfter=No`.
    remarks = sum(
        count for cell, count in tags[best].items() if cell.strip() in ("", "_") or "=" in cell
    )
    fuller = [column for column in tags if tagged[column] > tagged[best]]
    if 2 * remarks >= tags[best].total():
        return best, fuller
    return best, [column for column in fuller if tags[column]["O"] and tags[best]["O"]]


def _refuse_lemmas(grid: TagGrid, word_column: int, tag_column: int) -> None:
    """Refuse a guessed column of labels that often repeats the word."""
    pairs = zip(grid.columns[word_column], grid.columns[tag_column], strict=True)
    is_copy = [word.casefold() == tag.casefold() for word, tag in pairs if word.isalpha()]
    if sum(is_copy) >= max(3, 0.3 * len(is_copy)):
        raise grid.error(
            f"column {tag_column + 1} repeats the words, as lemmas do. "
            "Choose the labels' column with task.columns.label=N."
        )
