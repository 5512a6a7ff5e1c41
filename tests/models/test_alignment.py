"""Words to pieces, on real tokenizers."""

from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probing.models.alignment import load_aligner
from probing.models.architecture import describe
from probing.models.checkpoint import Checkpoint
from tests.support.models import hub_files

MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
    "modernbert": "answerdotai/ModernBERT-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
every_model = pytest.mark.parametrize("model", MODELS)


@cache
def aligner_of(model):
    files = ("config.json", "tokenizer*", "special_tokens_map.json", "vocab.*", "merges.txt")
    folder = Path(hub_files(MODELS[model], *files))
    checkpoint = Checkpoint(model, folder, folder)
    return load_aligner(checkpoint, describe(checkpoint))


def ids_of_words(model, words):
    (aligned,) = aligner_of(model).align([words])
    assert len(aligned.starts) == len(words) + 1
    return [aligned.ids[a:b] for a, b in zip(aligned.starts, aligned.starts[1:], strict=False)]


def letters(model, ids):
    return "".join(aligner_of(model).tokenizer.decode(ids).split()).lower()


@every_model
@pytest.mark.parametrize(
    "text", ["Taller than trees", "ξ rays", "Vex Ltd. can't ship a two-day order", "The cat sat ."]
)
def test_the_ids_are_those_of_running_text(model, text):
    aligner = aligner_of(model)
    (aligned,) = aligner.align([text.split()])
    assert [*aligner.prefix, *aligned.ids, *aligner.suffix] == aligner.tokenizer(text).input_ids


@every_model
def test_one_slot_for_each_given_word(model):
    words = ["Vex", "Ltd.", "can't", "ship", "a", "two-day", "order", "25 000"]
    spelled = [letters(model, ids) for ids in ids_of_words(model, words)]
    assert spelled == [word.lower().replace(" ", "") for word in words]


@pytest.mark.parametrize("words", [["ξ", "rays"], ["Taller", "than", "trees"]])
def test_robertas_first_word_has_all_its_pieces_and_no_more(words):
    first, *_ = ids_of_words("roberta", words)
    assert len(first) > 1
    assert aligner_of("roberta").tokenizer.decode(first) == words[0]


@every_model
@pytest.mark.parametrize("blank", ["\xad", "\u200b", "\ufffd", "\ufe0f", " ", ""])
def test_an_invisible_word_keeps_its_slot(model, blank):
    before, own, after = ids_of_words(model, ["the", blank, "cat"])
    assert own
    assert [before, after] == ids_of_words(model, ["the", "cat"])


@pytest.mark.parametrize("model", ["bert", "xlm-r", "t5"])
def test_a_word_without_pieces_is_unknown_and_counted(model):
    aligner = aligner_of(model)
    (aligned,) = aligner.align([["the", "\u200b", "cat"]])
    assert aligned.ids[aligned.starts[1] : aligned.starts[2]] == (aligner.tokenizer.unk_token_id,)
    assert aligned.substituted == 1


@every_model
@pytest.mark.parametrize(
    "spelling", ["[SEP]", "</s>", "<pad>", "a<s>b", "<|endoftext|>", "<extra_id_0>"]
)
def test_a_special_tokens_spelling_is_ordinary_text(model, spelling):
    tokenizer = aligner_of(model).tokenizer
    before, own, after = ids_of_words(model, ["the", spelling, "cat"])
    assert [before, after] == ids_of_words(model, ["the", "cat"])
    if model == "t5":  # Its vocabulary has no "<".
        own = [piece for piece in own if piece != tokenizer.unk_token_id]
    else:
        assert letters(model, own) == spelling.lower()
    assert not set(own) & set(tokenizer.all_special_ids)


@pytest.mark.parametrize("model", ["xlm-r", "t5"])
def test_a_bare_space_piece_belongs_to_the_following_word(model):
    spell = aligner_of(model).tokenizer.convert_ids_to_tokens
    assert [spell(list(ids)) for ids in ids_of_words(model, ["cat", "."])] == [["▁cat"], ["▁", "."]]


@every_model
@given(st.lists(st.text(max_size=6), min_size=1, max_size=8))
def test_any_word_has_pieces_that_its_neighbours_do_not_change(model, words):
    first, *rest = ids_of_words(model, words)
    assert first
    assert first == ids_of_words(model, words[:1])[0]
    for word, ids in zip(words[1:], rest, strict=True):
        assert ids
        assert ids == ids_of_words(model, ["x", word])[1]


@every_model
@given(
    st.lists(st.text("abzQT019.,'-é", min_size=1, max_size=9), min_size=1, max_size=8), st.data()
)
def test_any_span_has_exactly_the_pieces_at_its_offsets_in_running_text(model, words, data):
    start = data.draw(st.integers(0, len(words) - 1))
    end = data.draw(st.integers(start + 1, len(words)))
    aligner = aligner_of(model)
    running = aligner.tokenizer(
        " ".join(words), add_special_tokens=False, return_offsets_mapping=True
    )
    first, last = len(" ".join(words[:start])), len(" ".join(words[:end]))
    pieces = zip(running.input_ids, running.offset_mapping, strict=True)
    expected = tuple(piece for piece, (_, stop) in pieces if first < stop <= last)
    (aligned,) = aligner.align([words])
    assert aligned.ids[aligned.starts[start] : aligned.starts[end]] == expected


@pytest.mark.parametrize(
    ("model", "capacity"), [("bert", 510), ("roberta", 510), ("gpt2", 1024), ("t5", 511)]
)
def test_capacity(model, capacity):
    assert aligner_of(model).capacity == capacity
