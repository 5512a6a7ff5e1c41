"""Tiny chat models with a byte-level tokenizer, and conversations for them."""

from functools import cache
from random import Random

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tests.support.models import CONFIGS

TURNS = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content|trim }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
PLAIN = "{{ bos_token }}" + TURNS
WITH_PERSONA = "{{ bos_token }}You are a ship's cook.\n" + TURNS + "Well,"
DATED = "{{ bos_token }}Date: {{ strftime_now('%d %b %Y') }}\n" + TURNS

_SPECIALS = ["<s>", "</s>", "<pad>", "<|turn|>"]
_FILLERS = ["the", "soup", "was", "very", "bread", "is", "quite", "our", "tea", "seems"]


def labelled_texts(rows=160):
    """The label is in the last word."""
    draws = np.random.default_rng(0)
    labels = ["fresh", "stale"] * (rows // 2)
    texts = [" ".join([*draws.choice(_FILLERS, 6), label]) for label in labels]
    return texts, labels


@cache
def _trained_tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=_SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([*labelled_texts()[0], "user", "assistant"], trainer)
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return backend.to_str()


def chat_tokenizer(template=PLAIN, eos_token="</s>"):
    """It puts a start and an end token around ordinary text."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_tokenizer()),
        bos_token="<s>",
        eos_token=eos_token,
        pad_token="<pad>",
    )
    tokenizer.chat_template = template
    return tokenizer


def save_chat_model(folder, template=PLAIN, seed=0, kind="llama", **tokenizer_options):
    """Models of one seed have equal weights."""
    tokenizer = chat_tokenizer(template, **tokenizer_options)
    config = transformers.AutoConfig.for_model(
        kind,
        **CONFIGS[kind],
        vocab_size=len(tokenizer),
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=2,
    )
    torch.manual_seed(seed)
    model_class = transformers.AutoModelForCausalLM if kind == "llama" else transformers.AutoModel
    model_class.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def rendered(tokenizer, text, reply="Noted."):
    turns = [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
    return tokenizer.apply_chat_template(turns, tokenize=False)


def own_ids(tokenizer, text):
    """What `apply_chat_template` gives for a text that it has rendered."""
    return tuple(tokenizer(text, add_special_tokens=False, split_special_tokens=False).input_ids)


def labelled_conversations(rows=160, names=("fresh", "stale")):
    """The label is in the reply's last word."""
    conversations = []
    for number, text in enumerate(labelled_texts(rows)[0]):
        question = {"role": "user", "content": "our tea " * (number % 4) + f"{number}?"}
        answer = {"role": "assistant", "content": text}
        conversations.append({"messages": [question, answer], "label": names[number % 2]})
    return conversations


def save_forgetful_tuning(base, tuned, general_texts):
    """Save a chat model that knows these texts, and a tuning on conversations that forgets them."""
    model = transformers.AutoModelForCausalLM.from_pretrained(save_chat_model(base))
    tokenizer = chat_tokenizer()
    chats = [row["messages"] for row in labelled_conversations()]
    rendered_chats = tokenizer.apply_chat_template(chats, tokenize=False)
    for folder, texts in ((base, general_texts), (tuned, rendered_chats)):
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for step in range(30):
            batch = tokenizer(Random(step).sample(texts, 8), padding=True, return_tensors="pt")
            labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
            optimizer.zero_grad()
            model(batch.input_ids, labels=labels).loss.backward()
            optimizer.step()
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
