"""An ordinary file, however people save it, gives the clean file's examples."""

import csv
import gzip
import io
import unicodedata
from contextlib import suppress

import pytest

from probing.data.formats import squad
from probing.data.reading import Reading
from probing.data.task import Task
from probing.data.text_file import TextFile
from probing.errors import ProbingError
from tests.support.reading import FIXTURES, labelled, read, read_with_notes, squad_json, write

FILES = {
    "edges.jsonl": "custom",
    "words.conllu": "dependencies",
    "trees.ptb": "constituents",
    "tags.conll": "entities",
    "parts.gold_conll": "coref",
    "relations.txt": "relations",
    "senses.csv": "custom",
}
SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "utf-16-le without a mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32-le without a mark": lambda text: text.encode("utf-32-le"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "no last line end": lambda text: text.rstrip("\n"),
    "blank lines around": lambda text: f"\n\n{text}\n\n \n",
    "trailing spaces": lambda text: text.replace("\n", " \n"),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", FILES)
def test_resaved(name, saving):
    resaved = write("data", SAVINGS[saving]((FIXTURES / name).read_text(encoding="utf-8")))
    assert read(resaved, FILES[name]) == read(FIXTURES / name, FILES[name])


@pytest.mark.parametrize("name", FILES)
def test_a_legacy_encoding_is_never_guessed(name):
    resaved = write("data", (FIXTURES / name).read_text(encoding="utf-8").encode("cp1252"))
    with pytest.raises(ProbingError, match=r"data, line \d+: .*data.encoding=cp1252"):
        read(resaved, FILES[name])
    assert read(resaved, FILES[name], encoding="cp1252") == read(FIXTURES / name, FILES[name])


@pytest.mark.parametrize("word", ["😀😀😀", "我去银行了", "一开始", "가다", "привет", "(((*|)))"])
def test_unicode_in_any_script_is_read_right_or_refused(word):
    def lines(text, encoding, named=None):
        file = TextFile(write("data", text.encode(encoding)), named)
        return "".join(line for _, line in file.lines(keep_ends=True))

    text = f"{word} {word}\n" * 3
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        assert lines(text, encoding) == text
    for unmarked in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        assert lines(f"text\n{text}", unmarked) == f"text\n{text}"
        assert lines(text, unmarked, named=unmarked) == text
        with suppress(ProbingError):
            assert lines(text, unmarked) == text


@pytest.mark.parametrize("encoding", ["cp1251", "gbk", "shift_jis"])
@pytest.mark.parametrize("padding", ["", " "])
def test_a_legacy_encoding_is_never_taken_for_utf_16(encoding, padding):
    with pytest.raises(ProbingError, match=r"data\.encoding"):
        TextFile(write("data", f"привет мир{padding}\n".encode(encoding))).head()


def test_a_guessed_encoding_is_said_and_a_named_one_wins():
    table = "text,label\ncafé noir,x\n"
    _, notes = read_with_notes(write("a", table.encode("utf-16-le")))
    assert "utf-16-le" in notes["guessed_encoding"].message
    assert "guessed_encoding" not in read_with_notes(write("a", table.encode("utf-16")))[1]
    assert read(write("a", table), encoding="cp1252")[0].words == ("cafÃ©", "noir")
    # One key serves all splits, so a file that names its own encoding is believed.
    assert read(write("a", table.encode("utf-8-sig")), encoding="cp1252")[0].words[0] == "café"


@pytest.mark.parametrize("name", [name for name in FILES if name != "senses.csv"])
def test_decomposed_accents_give_the_composed_files_examples(name):
    text = (FIXTURES / name).read_text(encoding="utf-8")
    decomposed = unicodedata.normalize("NFD", text)
    assert decomposed != text
    assert read(write("data", decomposed), FILES[name]) == read(FIXTURES / name, FILES[name])


def test_offsets_count_the_characters_of_a_decomposed_file():
    table = "text,label,char_start,char_end\ncafe\u0301 noir,e\u0301,6,10\n"
    (example,) = read(write("a.csv", table))
    assert example.words == ("café", "noir") and labelled(example) == [("é", "noir")]
    file = TextFile(write("a.json", squad_json("cafe\u0301 noir", [("?", 6.0, "noir")])))
    question = squad.composed(squad.read(file)[0], Reading(Task()))
    assert (question.paragraph, question.answers) == ("café noir", ((5, "noir"),))


@pytest.mark.parametrize("delimiter", ";\t,|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheets_table(delimiter, quoting):
    with (FIXTURES / "senses.csv").open(encoding="utf-8") as clean:
        header, *rows = csv.reader(clean)
    blank = [""] * 5
    sheet = [["Senses, draft 2", *blank[1:]], blank, [*(f"{name.upper()} " for name in header), ""]]
    for row in rows:
        sheet += [[*row, ""], blank]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(sheet)
    resaved = write("sheet.csv", text.getvalue().encode("utf-8-sig"))
    assert read(resaved) == read(FIXTURES / "senses.csv")
