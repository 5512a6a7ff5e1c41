"""What each reader makes of a well-formed file."""

import pytest

from probing.data.task import Columns
from tests.support.reading import FIXTURES, labelled, read, record, write, write_jsonl


def test_jiant_variations():
    first, empty, bare, lists = read(FIXTURES / "edges.jsonl", "srl")
    assert labelled(first) == [("ARG0", "sold", "Zoë"), ("ARG1", "sold", "the ferry")]
    assert first.targets[0].extra == {"span1_text": "sold"}
    assert (first.document, first.sentence_id) == ("d", "0")
    assert empty.targets == bare.targets == ()
    assert labelled(lists) == [("", "sank", "sank"), ("0|1", "sank", "It sank fast")]


def test_a_one_span_task_ignores_span2():
    path = write_jsonl("a.json", [record("a b", (7, [0, 1], [1, 2]))])
    assert labelled(read(path, "pos", spans=1)[0]) == [("7", "a")]


def test_conllu_keeps_only_integer_rows_and_spaced_forms():
    first, second = read(FIXTURES / "words.conllu", "dependencies")
    assert first.words == ("She", "can", "not", "pay", "25 000")
    assert labelled(first)[-2:] == [("root", "pay", "pay"), ("obj", "25 000", "pay")]
    assert (second.words[-1], second.document) == ("#", "café")


def test_conllu_tags_and_features():
    path = FIXTURES / "words.conllu"
    assert labelled(read(path, "pos")[0])[0] == ("PRP", "She")
    assert labelled(read(path, "pos", column="upos")[0])[0] == ("PRON", "She")
    cases = [labelled(example) for example in read(path, "morphology", feature="Case")]
    assert cases == [[("Nom", "She")], [("Acc", "them")]]


def test_conllu_without_xpos_uses_upos():
    path = write("a.conllu", "1\tchat\t_\tNOUN\t_\t_\t0\troot\t_\t_")
    assert labelled(read(path, "pos")[0]) == [("NOUN", "chat")]


def test_trees_drop_traces_and_function_tags():
    first, second = read(FIXTURES / "trees.ptb", "constituents")
    whole = "Our ferry was sold ."
    assert labelled(first) == [
        ("NP", "Our ferry"), ("VP", "sold"), ("VP", "was sold"), ("S", whole), ("TOP", whole),
    ]  # fmt: skip
    assert second.words == ("Zoë", "(", "cook(s)", ")")
    tags = [label for label, _ in labelled(read(FIXTURES / "trees.ptb", "pos")[1])]
    assert tags == ["NNP", "-LRB-", "NNS", "-RRB-"]


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER B-PER O B-LOC B-PER",
        "I-PER I-PER B-PER O I-LOC I-PER",
        "B-PER E-PER S-PER O S-LOC S-PER",
        "B-PER L-PER U-PER O U-LOC U-PER",
    ],
    ids=["IOB2", "IOB1", "BIOES", "BILOU"],
)
@pytest.mark.parametrize("row", ["{}\t{}\n", "{} X I-NP {}\n"])
def test_tag_schemes_give_the_same_spans(tags, row):
    words = ["a", "b", "#c", "(", "#", "f"]
    sentence = "".join(row.format(*pair) for pair in zip(words, tags.split(), strict=True))
    examples = read(write("a.txt", f"# id = 1\n{sentence}\t\n{sentence}"), "entities")
    expected = [("PER", "a b"), ("PER", "#c"), ("LOC", "#"), ("PER", "f")]
    assert [labelled(example) for example in examples] == [expected, expected]


def test_tag_columns_have_documents():
    first, second = read(FIXTURES / "tags.conll", "entities")
    assert labelled(first) == [("PER", "Zoë Marsh"), ("creative-work", "#Tides"), ("LOC", "Oslo")]
    assert second.words == ("Oslo", "Bergen", '"', "NA")
    assert first.document != second.document


def test_plain_tags_make_each_word_a_target():
    examples = read(write("a.txt", "dogs\tN\nbark\tV\n\ncats\tN\n"))
    assert [labelled(e) for e in examples] == [[("N", "dogs"), ("V", "bark")], [("N", "cats")]]


def test_a_chosen_tag_column():
    path = write("a.txt", "1\tOslo\tB-LOC\tO\n2\tFC\tO\tB-ORG\n")
    assert labelled(read(path, "entities")[0]) == [("ORG", "FC")]
    assert labelled(read(path, "entities", columns=Columns(label="3"))[0]) == [("LOC", "Oslo")]


def test_conll2012():
    path = FIXTURES / "parts.gold_conll"
    said, sold, no_predicate = read(path, "srl")
    assert labelled(said) == [("ARG0", "said", "Zoë"), ("ARG1", "said", "she sold her ferry")]
    assert labelled(sold) == [("ARG0", "sold", "she"), ("ARG1", "sold", "her ferry")]
    assert said.sentence_id == sold.sentence_id != no_predicate.sentence_id
    assert labelled(read(path, "entities")[1]) == [("LOC", "North Sea")]
    assert labelled(read(path, "constituents")[1]) == [("NP", "North Sea"), ("TOP", "North Sea")]
    assert labelled(read(path, "pos")[0])[-1] == (".", ".")
    assert labelled(read(path, "coref")[0]) == [
        ("1", "Zoë", "she"), ("1", "Zoë", "her"), ("0", "Zoë", "her ferry"),
        ("1", "she", "her"), ("0", "she", "her ferry"), ("0", "her", "her ferry"),
    ]  # fmt: skip


def test_a_conll2012_tree_gives_each_gold_file_once():
    text = (FIXTURES / "parts.gold_conll").read_text()
    for name in ("a/x.v4_gold_conll", "a/x.v4_auto_conll", "a/x.gold_skel", "b/c/y.v4_gold_conll"):
        write(f"tree/{name}", text)
    write("tree/.DS_Store", b"\0\1")
    assert read("tree", "srl") == 2 * read(FIXTURES / "parts.gold_conll", "srl")


def test_semeval_widens_entities_to_whole_tokens():
    first, second = read(FIXTURES / "relations.txt", "relations")
    assert labelled(first) == [("Cause-Effect(e1,e2)", "storm", "power cut.")]
    assert labelled(second) == [("Other", "clerk", "theledger")]


def test_table_labels_and_words_stay_as_typed():
    assert [labelled(example) for example in read(FIXTURES / "senses.csv")] == [
        [("money", "bank,")], [("river", "river bank")], [("007", '"null"')], [("1", "NA")],
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("table", "spans"),
    [
        ("text,label,char_start,char_end\nbank on the bank.,x,12,16", [(3, 4)]),
        ("text,label,char_start,char_end,word\nbank on the bank,x,12,16,bank", [(3, 4)]),
        ("text,label,char_start,char_end\n  a  bank,x,5,9", [(1, 2)]),
        ("Sentence\tTarget Word\tLabel\nbanks line the Bank.\tbank\tx", [(3, 4)]),
        ("text,label\none two three,x", [(0, 3)]),
        ("text,label,word1,word2\none two three,x,three,one", [(2, 3), (0, 1)]),
        (
            "text,label,span1_start,span1_end,span2_start,span2_end\na b,x,0,1,1.0,2",
            [(0, 1), (1, 2)],
        ),
        ("text,label,word\n我去银行了,x,银行", [(1, 2)]),
        ("text,label,word\n中国人 在 中国,x,中国", [(2, 3)]),
        ("text,label,word\nmy_var is var,x,var", [(2, 3)]),
        ('text,label,char_start,char_end,"notes, misc"\n  big dog,x,2,5,', [(0, 1)]),
        ('text, label, start, end\n"a, b c", x, 2, 3', [(2, 3)]),
        ('text\tlabel\tnote\none two\ta\t"first\nsecond\tpart"', [(0, 2)]),
    ],
)
def test_table_spans(table, spans):
    (example,) = read(write("a.csv", table))
    assert list(example.targets[0].spans) == spans


@pytest.mark.parametrize(
    ("table", "whole_text", "spans"),
    [
        ("text,label\na b,x", True, ((0, 2),)),
        ("text,label,start,end\na b,x,0,2", False, ((0, 2),)),
        ("text,label,word1,word2\na b,x,a,b", False, ((0, 1), (1, 2))),
    ],
)
def test_a_targets_kind(table, whole_text, spans):
    (target,) = read(write("a.csv", table))[0].targets
    assert (target.whole_text, target.spans) == (whole_text, spans)


def test_table_with_named_columns_and_several_labels():
    path = write("a.csv", "utterance,moods,label\nso good,joy|awe,z\nmeh,,z\n")
    examples = read(path, columns=Columns(text="Utterance", label="moods"), label_separator="|")
    assert [example.targets[0].labels for example in examples] == [("joy", "awe"), ()]


def test_a_stray_quote_in_a_tsv_swallows_no_rows():
    path = write("a.tsv", 'text\tlabel\n"It opens\ta\nin between\tb\nand closes"\tc\n')
    assert [example.words[0] for example in read(path)] == ['"It', "in", "and"]


@pytest.mark.parametrize(
    "text",
    [
        "Ann\tB-PER\tNNP\nsang\tO\tVBD\n",
        "# newdoc id = a\n# text = Ann sang\n1\tAnn\tB-PER\t-\t-\n2\tsang\tO\t-\t-\n",
        "# id: 1\nAnn NNP B-PER\nsang VBD O\n",
        "Word\tNER-tag\nAnn\tB-PER\nsang\tO\n",
        "Ann\tPER\nsang\tO\n\nSo\tO\n",
        "# id 7\tdomain=en\nAnn _ _ B-PER\nsang _ _ O\n",
        "Ann\t0\t3\tNNP\tB_PER\nsang\t4\t8\tVBD\tO\n",
        "text\tlabel\nAnn\tB-PER\nsang\tO\n\nSo\tO\n",
    ],
)
def test_other_layouts_of_tag_columns(text):
    example = read(write("a", text), "entities")[0]
    assert (example.words, labelled(example)) == (("Ann", "sang"), [("PER", "Ann")])


def test_a_table_whose_labels_look_like_tags_is_a_table():
    examples = read(write("a", "id\ttext\tlabel\n0\tgood work\tB\n1\tfair work\tB\n"))
    assert [labelled(e) for e in examples] == [[("B", "good work")], [("B", "fair work")]]


def test_conllu_with_chunk_tags_in_its_last_column_serves_both():
    path = write("a", "1\tAnn\tann\tPROPN\tNNP\t_\t0\troot\t_\tB-PER\n")
    assert labelled(read(path, "pos")[0]) == [("NNP", "Ann")]
    assert labelled(read(path, "entities")[0]) == [("PER", "Ann")]


def test_line_ends_inside_a_cell_count_in_its_offsets():
    path = write("a", 'text,label,char_start,char_end\r\n"Dear all,\r\nthe bank",x,15,19\r\n')
    assert labelled(read(path)[0]) == [("x", "bank")]


def test_plain_tags_with_an_underscore_stay_whole():
    (example, _) = read(write("a", "#newdocs\tL_EN\nsi\tL_ES\n\nno\tL_ES\n"))
    assert labelled(example) == [("L_EN", "#newdocs"), ("L_ES", "si")]
