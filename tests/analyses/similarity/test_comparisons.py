import json

import pytest
import torch
import transformers

from probing.data.text_corpus import load_texts
from probing.terminal import Notes
from tests.support.models import save_tiny, tiny_tokenizer
from tests.support.reading import FIXTURES, conllu, write
from tests.support.similarity import direct_cka, direct_rsa
from tests.support.wandb_runs import offline_runs

LINES = [
    "The farmer sold the unheard-of horse.",
    "A teacher saw it\tand then she left the village.",
    "Dogs bark",
    "why ask\t[SEP] is only text here",
]


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("other"), seed=7, num_hidden_layers=3, hidden_size=16)


@pytest.fixture
def compare(command, tiny_bert, other):
    write("text.txt", "\n".join(LINES))
    models = (f"model.path={tiny_bert}", f"other.path={other}")
    return lambda *more: command("similarity", *models, "logger=none", "text=text.txt", *more)


def direct_vectors(folder, unit):
    """From transformers alone: for each layer, the vectors of LINES."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    model, rows = transformers.AutoModel.from_pretrained(folder).eval(), []
    for line in LINES:
        words = [part.split() for part in line.split("\t")]
        encoded = tokenizer(*words, is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            states = torch.cat(model(**encoded, output_hidden_states=True).hidden_states)
        owners = list(zip(encoded.sequence_ids(), encoded.word_ids(), strict=True))
        for owner in dict.fromkeys(owner for owner in owners if owner[1] is not None):
            own = states[:, [of == owner for of in owners]]
            rows.append(own if unit == "piece" else own.mean(dim=1, keepdim=True))
    return torch.cat(rows, dim=1).double().numpy()


def assert_direct(result, first, second, unit):
    x, y = direct_vectors(first, unit), direct_vectors(second, unit)
    assert (result["unit"], result["data"]["tokens"]) == (unit, x.shape[1])
    rsa = [layer["rsa"] for layer in result["layers"]]
    assert rsa == pytest.approx(list(map(direct_rsa, x, y)), abs=1e-3)
    for row, of_first in zip(result["cka_matrix"]["plain"], x, strict=True):
        assert row == pytest.approx([direct_cka(of_first, of) for of in y], abs=1e-3)


@pytest.mark.parametrize("budget", [1, 0])
def test_scores_equal_those_from_transformers_alone(compare, tiny_bert, other, budget):
    result = compare("tokens=all", f"cache.budget_gb={budget}").record
    assert_direct(result, tiny_bert, other, "piece")
    assert "different_depths" in {note["kind"] for note in result["notes"]}


def test_models_that_split_differently_are_compared_on_words(compare, tiny_bert, other):
    tiny_tokenizer(["unheard"]).save_pretrained(save_tiny("wider"))
    assert_direct(compare("other.path=wider").record, tiny_bert, "wider", "word")
    assert_direct(compare("unit=word").record, tiny_bert, other, "word")


def test_a_model_against_itself_gives_1_and_against_its_random_twin_less(compare, tiny_bert):
    same = (f"other.path={tiny_bert}", "text=sample", "tokens=300")
    for layer in compare(*same).record["layers"]:
        assert [layer["rsa"], layer["cka"], *layer["rsa_interval"]] == pytest.approx([1] * 4)
    assert compare(*same, "control=random_encoder").record["layers"][0]["rsa"] < 0.9


def test_only_sampled_sentences_are_encoded_and_only_once(compare):
    options = ("text=sample", "tokens=200", "pool=2")
    done = compare(*options, "logger=wandb")
    result = done.record
    assert (result["data"]["tokens"], result["data"]["groups"]) == (200, 10)
    assert 2 * 200 < result["cost"]["encoded_pieces"] < 2 * 600
    assert compare(*options, "logger=csv").record == result  # It would have encoded nothing.
    assert (done.folder / "cka_matrix.csv").read_text().count("\n") == 1 + 3 * 4
    again = compare(*options, "force=true").record
    assert (again["layers"], again["cost"]["encoded_pieces"]) == (result["layers"], 0)
    assert compare(*options, "seed=1").record["layers"] != result["layers"]
    (run,) = offline_runs()
    rsa = [layer["rsa"] for layer in result["layers"]]
    assert [row["rsa"] for row in run.table("layers")] == rsa
    assert [point["rsa"] for point in run.history if "rsa" in point] == rsa


def test_long_texts_are_windowed_and_long_pairs_cut(compare):
    write("long.txt", "the a " * 20 + "\na\t" + "a the " * 20 + "\n")
    result = compare("text=long.txt", "other.max_length=16").record
    assert result["data"]["tokens"] == 40 + 13
    assert {"windowed_texts", "cut_pairs"} <= {note["kind"] for note in result["notes"]}


@pytest.mark.parametrize(
    ("content", "override", "message"),
    [
        ("", "seed=0", "text.txt"),
        ("a b\na\tb\tc\n", "seed=0", "text.txt, line 2"),
        ("a b", "seed=0", "text=text.txt"),
        ("a", "text=wikpedia", "wikpedia"),
        ("a", "tokens=many", "tokens=many"),
        ("a", "other.path=./nowhere", "other.path"),
        ("1 of these lines looks like a row of a treebank", "seed=0", "plain_text=true"),
    ],
)
def test_bad_input(compare, content, override, message):
    write("text.txt", content)
    done = compare(override)
    assert (done.code, message in done.err) == (1, True), done.err


def texts_of(path, plain=False):
    corpus = load_texts(str(path), plain, None, Notes())
    return [example.words_by_text for example in corpus.test.examples]


@pytest.mark.parametrize(
    "path", sorted(p for p in FIXTURES.iterdir() if p.is_file()), ids=lambda p: p.name
)
def test_a_corpus_file_gives_its_sentences_not_its_lines(path):
    assert 0 < sum(len(text[0]) for text in texts_of(path)) < len(path.read_text().split())


def test_each_kind_of_file_gives_the_same_text():
    one, pair = [(("a", "b"),)], [(("a", "b"), ("c",))]
    assert texts_of(write("t.conllu", conllu("ab", [0, 1]) * 2)) == one
    assert texts_of(write("t.txt", "\ufeffa  b\t\r\n\r\n".encode("utf-16"))) == one
    assert texts_of(write("t.csv", "premise,hypothesis,label\na b,c,neutral\n")) == pair
    assert (
        texts_of(write("t.jsonl", '{"sentence1":"a b","sentence2":"c","gold_label":"x"}')) == pair
    )
    entry = {"question": "a b", "answers": [{"answer_start": 0, "text": "c"}]}
    document = {"data": [{"paragraphs": [{"context": "c", "qas": [entry]}]}]}
    assert texts_of(write("t.json", json.dumps(document, indent=1))) == pair
    assert len(texts_of("t.csv", plain=True)) == 2


@pytest.mark.parametrize(
    ("name", "corpus", "parts"),
    [
        ("wikipedia", "wikitext2", 1),
        ("ewt", "ud_ewt", 1),
        ("mnli", "mnli_taxinli", 2),
        ("squad", "squad_v1.1", 2),
    ],
)
@pytest.mark.slow
def test_named_texts(corpora, name, corpus, parts):
    corpora(corpus)
    texts = texts_of(name)
    assert len(texts) > 1000 and {len(text) for text in texts} == {parts}
    assert not any("<unk>" in text[0] or "@-@" in text[0] for text in texts)
