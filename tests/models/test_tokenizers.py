"""The pieces are those that the model was trained on."""

import json

import pytest
import sentencepiece
import transformers
from tokenizers import Tokenizer

from probing.models.model import find_model
from probing.models.tokenizer import load_tokenizer
from probing.terminal import Notes
from tests.models import cases
from tests.support.models import choose


def pieces(folder, *words):
    return list(choose(folder).aligner(None).align([words])[0].ids)


def note_kinds(folder):
    (choice := choose(folder)).aligner(None)
    return [note.kind for note in choice.notes.entries]


def test_tokenizer_json_wins_over_its_class_also_once_saved_again(tmp_path):
    cases.tokenizer_class_overrides_json(tmp_path)
    assert pieces(tmp_path, "Mira", "\ufb01ne", "42") == [5, 8, 66, 64]
    load_tokenizer(find_model(str(tmp_path)).checkpoint, Notes()).save_pretrained("tuned")
    saved = Tokenizer.from_file("tuned/tokenizer.json")
    assert saved.encode("Mira \ufb01ne 42").ids == [2, 5, 8, 66, 64, 3]


def test_an_added_marker_is_one_piece_and_a_separator_is_text(tmp_path):
    cases.added_marker_split(tmp_path)
    assert pieces(tmp_path, "[E1]", "Mira", "[/E1]", "rows") == [198, 5, 199, 7]
    assert pieces(tmp_path, "[E1]Mira[/E1]") == [198, 5, 199]
    assert len(pieces(tmp_path, "[SEP]")) == 5
    assert 3 not in pieces(tmp_path, "[E1][SEP]")


def test_a_cased_vocabulary_keeps_its_case_unless_told_otherwise(tmp_path):
    cases.cased_vocab_lowercased(tmp_path)
    assert (pieces(tmp_path, "Mira", "rows"), note_kinds(tmp_path)) == ([5, 7], ["tokenizer_case"])
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert (pieces(tmp_path, "Mira", "rows"), note_kinds(tmp_path)) == ([6, 7], [])


def test_files_that_disagree_on_case_get_a_note(tmp_path):
    cases.save(tmp_path, cases.bert())
    (tmp_path / "tokenizer_config.json").unlink()
    assert (pieces(tmp_path, "Mira"), note_kinds(tmp_path)) == ([5], [])
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert (pieces(tmp_path, "Mira"), note_kinds(tmp_path)) == ([6], ["tokenizer_settings"])


def test_sentence_transformers_may_lower_case_first(tmp_path):
    cases.save(tmp_path, cases.bert())
    cased = find_model(str(tmp_path)).fingerprints
    (tmp_path / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    assert pieces(tmp_path, "Mira") == [6]
    assert find_model(str(tmp_path)).fingerprints != cased


def test_a_slow_tokenizer(tmp_path):
    cases.slow_tokenizer(tmp_path)
    aligner = choose(tmp_path).aligner(None)
    (aligned,) = aligner.align([["Mira", "rows"]])
    assert (aligned.ids, aligned.starts) == ((4, 5, 117, 114, 122, 24), [0, 2, 6])
    assert (aligner.prefix, aligner.suffix) == ((0,), (2,))
    assert (
        list(aligner.pairs.join((4, 5), (4, 5))[0]) == aligner.tokenizer("Mira", "Mira").input_ids
    )
    assert 2 not in pieces(tmp_path, "</s>")
    before = find_model(str(tmp_path)).fingerprints
    (tmp_path / "bpe.codes").write_text("M i 2\n")
    assert find_model(str(tmp_path)).fingerprints != before


@pytest.mark.parametrize("name", ["T5Tokenizer", "BertGenerationTokenizer"])
def test_a_sentencepiece_model_alone(tmp_path, name):
    text = "the ferry left the harbour an hour late because fog had settled over the bay"
    cases.bert().save_pretrained(tmp_path)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text]),
        model_prefix=str(tmp_path / "spiece"),
        **{"vocab_size": 28, "pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
    )
    config = {"tokenizer_class": name, "extra_ids": 0}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    own = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    assert pieces(tmp_path, *text.split()) == own.encode(text)


def test_a_tokenizer_of_bytes_needs_no_vocabulary(tmp_path):
    config = transformers.BertConfig(**cases.BLOCKS | {"vocab_size": 384})
    for part in (transformers.BertModel(config), transformers.ByT5Tokenizer()):
        part.save_pretrained(tmp_path)
    assert pieces(tmp_path, "né", "a") == [byte + 3 for byte in "né a".encode()]
