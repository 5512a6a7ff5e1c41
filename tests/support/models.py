"""Tiny models with random weights and a tokenizer of their own, made without a network."""

import string
from functools import cache

import pytest
import torch
import transformers

from probing.data.sample.examples import sample_splits
from probing.data.task import Task
from probing.errors import ProbingError
from probing.models import hub
from probing.models.model import find_model
from probing.store.encoder_choice import EncoderChoice

_BLOCKS = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2}
_ENCODER = {**_BLOCKS, "intermediate_size": 64, "max_position_embeddings": 512}
_NO_SPECIALS = {"bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
CONFIGS = {
    "bert": {**_ENCODER, "hidden_dropout_prob": 0.5},
    "distilbert": {**_BLOCKS, "hidden_dim": 64},
    "roberta": {**_ENCODER, "max_position_embeddings": 514},
    "xlm-roberta": {**_ENCODER, "max_position_embeddings": 514},
    "albert": {**_ENCODER, "embedding_size": 16},
    "modernbert": {**_ENCODER, **_NO_SPECIALS, "cls_token_id": 2, "sep_token_id": 3},
    "deberta": {**_ENCODER, "relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
    "gpt2": {**_BLOCKS, **_NO_SPECIALS},
    "gpt_neox": _ENCODER,
    "llama": _ENCODER,
    "t5": {"num_layers": 2, "d_model": 32, "num_heads": 2, "d_kv": 16, "d_ff": 64},
    "bart": {
        "d_model": 32,
        **{"encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 64},
        **{"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 64},
    },
}


@cache
def _sample_words():
    return {w.lower() for e in sample_splits(Task("pos"))["train"] for w in e.words}


def tiny_tokenizer(extra=()):
    words = _sample_words()
    letters = string.ascii_lowercase + string.digits
    pieces = [*letters, *string.punctuation, *(f"##{c}" for c in letters), *sorted(words), *extra]
    vocabulary = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces])
    return transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(vocabulary)})


def save_tiny(folder, kind="bert", model_class=transformers.AutoModel, seed=1234, **changes):
    tokenizer = tiny_tokenizer()
    settings = {**CONFIGS[kind], "vocab_size": len(tokenizer) + 8, **changes}
    torch.manual_seed(seed)
    model = model_class.from_config(transformers.AutoConfig.for_model(kind, **settings))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def choose(path, random=None, precision="32"):
    model = find_model(str(path))
    return EncoderChoice(model.edited(random) if random else model, precision, "cpu")


def hub_files(name, *patterns):
    """Some files of a public model, from the local cache if they are there."""

    def is_whole(folder):
        return any(any(folder.glob(pattern)) for pattern in patterns)

    try:
        return str(hub.fetch("model.path", name, None, lambda _: patterns, is_whole))
    except ProbingError as error:
        pytest.skip(f"{name} cannot be fetched: {error}")


def save_tuned(base, folder, model_class=transformers.AutoModel, only="", size=0.05, **options):
    """The base with noise on each weight whose name holds `only`, and with a new head."""
    torch.manual_seed(7)
    model = model_class.from_pretrained(base, **options)
    for name, weight in model.named_parameters():
        is_head = name.startswith(("classifier", "score", "qa_outputs"))
        weight.data += torch.randn_like(weight) * (1 if is_head else size * (only in name))
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder
