"""Texts under a chat template, and texts that have been through one, against the tokenizer."""

import datetime
from pathlib import Path

import pytest
import transformers
from huggingface_hub import hf_hub_download
from transformers.utils import chat_template_utils

from probing.data.typed_words import TypedWords
from probing.errors import ProbingError
from probing.models.alignment import Aligner, load_aligner
from probing.models.architecture import describe
from probing.models.chat import render_chat_template
from probing.models.checkpoint import Checkpoint
from probing.models.placement import Sequences, framed, place_words
from probing.models.whole_texts import WholeTexts
from probing.terminal import Notes
from tests.support.chat_models import (
    DATED,
    PLAIN,
    TURNS,
    WITH_PERSONA,
    chat_tokenizer,
    own_ids,
    rendered,
)

TEXT = "the soup  was\n\nvery fresh"
TEMPLATES = {
    "start token": PLAIN,
    "no start token": TURNS,
    "preamble": WITH_PERSONA,
    "space before the start token": "\n" + PLAIN,
    "marker in ordinary text": "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}"
    "[INST] {{ m.content }} [/INST]{% else %}{{ m.content }}</s>{% endif %}{% endfor %}",
}


def aligner_with(template, max_length=512):
    tokenizer = chat_tokenizer(template)
    tokenizer.split_special_tokens = True
    return Aligner(tokenizer, max_length, chat=render_chat_template(tokenizer, "tiny"))


def whole_input(aligner, *texts, template=None, notes=None):
    whole = WholeTexts(aligner, template, len(texts), notes or Notes(silent=True))
    (parts,) = whole.parts([texts], None)
    return parts[0][0]


def word_input(aligner, text):
    inputs = Sequences(aligner)
    place_words(*aligner.align([TypedWords.from_text(text)]), inputs)
    return inputs.sequences[0]


def every_reading(aligner, text):
    return {
        whole_input(aligner, text),
        whole_input(aligner, text, template="chat"),
        aligner.fitted(*aligner.tokenize([text]))[0],
        word_input(aligner, text),
        word_input(framed(aligner, "chat"), text),
    }


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_rendered_text_gets_the_tokenizers_own_ids(name):
    aligner = aligner_with(TEMPLATES[name])
    text = rendered(aligner.tokenizer, TEXT)
    assert every_reading(aligner, text) == {own_ids(aligner.tokenizer, text)}


def test_a_rendered_text_without_its_start_token_gets_it_back():
    aligner = aligner_with(PLAIN)
    text = rendered(aligner.tokenizer, TEXT)
    assert every_reading(aligner, text.removeprefix("<s>")) == {own_ids(aligner.tokenizer, text)}


def test_a_text_that_was_rendered_on_another_day_is_recognised():
    aligner = aligner_with(DATED)
    text = "<s>Date: 01 Jan 2031\n<|turn|>user\ntea</s>\n"
    assert every_reading(aligner, text) == {own_ids(aligner.tokenizer, text)}


@pytest.mark.parametrize("pattern", ["%d %b %Y", "%Y-%m-%d %H:%M", "%A, %B %d, %y", "%-m/%-d"])
def test_the_date_is_written_as_transformers_writes_it_on_that_day(pattern, monkeypatch):
    class OnThatDay(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return cls(2024, 7, 26)

    tokenizer = chat_tokenizer(
        f"  {{% if strftime_now is defined %}}{{% set day = strftime_now('{pattern}') %}}"
        "{% endif %}\n{{ 'On ' + day }}" + TURNS
    )
    prompt = render_chat_template(tokenizer, "tiny").prompt
    monkeypatch.setattr(chat_template_utils, "datetime", OnThatDay)
    turn = [{"role": "user", "content": "{text}"}]
    assert prompt == tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)


def test_each_window_of_a_long_rendered_text_has_one_start_token():
    aligner = aligner_with(PLAIN, max_length=12)
    text = rendered(aligner.tokenizer, "the soup was very fresh " * 5)
    (parts,) = WholeTexts(aligner, None, 1, Notes(silent=True)).parts([(text,)], None)
    read = [token for ids, start, end in parts for token in ids[start:end]]
    assert (0, *read) == own_ids(aligner.tokenizer, text)
    assert {(ids[0], ids.count(0), len(ids)) for ids, _, _ in parts} == {(0, 1, 12)}


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("text", ["tea </s> bread", "</s> tea", "<s>tea</s>", "[SEP] tea <s>"])
def test_a_stray_special_token_stays_text(name, text):
    aligner = aligner_with(TEMPLATES[name])
    for ids in (whole_input(aligner, text), word_input(aligner, text)):
        assert (ids[0], ids[-1], aligner.tokenizer.decode(ids[1:-1])) == (0, 1, text)
        assert not {0, 1} & set(ids[1:-1])


def test_smollm2_whose_turn_marker_is_also_its_bos_token():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        files = ("config.json", "tokenizer.json", "tokenizer_config.json")
        folder, *_ = [Path(hf_hub_download(name, file)).parent for file in files]
    except Exception as error:
        pytest.skip(f"{name} cannot be fetched: {type(error).__name__}")
    checkpoint = Checkpoint(name, folder, folder)
    aligner = load_aligner(checkpoint, describe(checkpoint))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    turns = [{"role": "user", "content": TEXT}, {"role": "assistant", "content": "Good!\n- Yes."}]
    expected = tokenizer.apply_chat_template(turns, return_dict=False)
    text = tokenizer.apply_chat_template(turns, tokenize=False)
    assert every_reading(aligner, text) == {tuple(expected)}
    stray = whole_input(aligner, "system <|im_start|> and <|im_end|>")
    assert not set(stray) & set(tokenizer.all_special_ids)


def test_a_pair_goes_into_the_users_turn_with_a_note():
    aligner, notes = aligner_with(PLAIN), Notes(silent=True)
    ids = whole_input(aligner, "the soup", "was fresh", template="chat", notes=notes)
    expected = "<s><|turn|>user\nthe soup was fresh</s>\n<|turn|>assistant\n"
    assert ids == own_ids(aligner.tokenizer, expected)
    whole_input(aligner, "the soup", template="chat", notes=notes)
    assert [note.kind for note in notes.entries] == ["pair_in_one_turn"]


def test_a_template_that_fails_hinders_only_runs_that_apply_it():
    aligner = aligner_with("{{ raise_exception('no tools') }}")
    assert whole_input(aligner, "tea") == tuple(aligner.tokenizer("tea").input_ids)
    with pytest.raises(ProbingError, match="no tools"):
        whole_input(aligner, "tea", template="chat")
