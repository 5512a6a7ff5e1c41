"""The sites inside a block, against plain hooks on modules that are named here."""

from functools import partial

import pytest
import torch
import transformers

import probing
from benchmarks.architectures import check
from probing.errors import ProbingError
from probing.models.site import sites_at
from tests.support.models import choose, hub_files, save_tiny

PARTS = ("attention", "mlp", "heads")
# The modules that give the attention's and the MLP's output, and the one that takes the heads.
MODULES = {
    "bert": (
        "encoder.layer.{}.attention.output.dense",
        "encoder.layer.{}.output.dense",
        "encoder.layer.{}.attention.output.dense",
    ),
    "gpt2": ("h.{}.attn.c_proj", "h.{}.mlp", "h.{}.attn.c_proj"),
    "gpt_neox": ("layers.{}.attention.dense", "layers.{}.mlp", "layers.{}.attention.dense"),
    "llama": ("layers.{}.self_attn.o_proj", "layers.{}.mlp", "layers.{}.self_attn.o_proj"),
}
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "The keys to the old cabinet, which nobody had opened for years, were on the table."
REPLY = "Boil the water first.\nThen steep the leaves for three minutes."
CONVERSATION = [
    {"role": "user", "content": "How do I make tea?"},
    {"role": "assistant", "content": REPLY},
]


def hooked_vectors(folder, ids):
    """Return each part's vectors [L, T, D], from transformers alone."""
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    seen = {part: [] for part in PARTS}

    def keep(part, _, inputs, output):
        seen[part].append((inputs[0] if part == "heads" else output)[0].clone())

    for part, name in zip(PARTS, MODULES[model.config.model_type], strict=True):
        for block in range(model.config.num_hidden_layers):
            model.get_submodule(name.format(block)).register_forward_hook(partial(keep, part))
    with torch.no_grad():
        model(input_ids=torch.tensor([ids]))
    return {part: torch.stack(layers) for part, layers in seen.items()}


def largest_error(actual, expected):
    """Return the largest relative error of any one vector."""
    assert actual.shape == expected.shape
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


def errors_on_plain_text(folder):
    ids = tuple(transformers.AutoTokenizer.from_pretrained(folder)(TEXT).input_ids)
    runner, errors = choose(folder).build(), {}
    for part, expected in hooked_vectors(folder, ids).items():
        sites = sites_at(part, range(1, len(expected) + 1))
        padded = torch.stack(runner.read_all([ids, (*ids, ids[1])], sites))
        errors[part] = largest_error(padded[:, : len(ids)], expected)
    return errors


def errors_on_a_reply(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.apply_chat_template(CONVERSATION, return_dict=False)
    reply = slice(-2 - len(tokenizer(REPLY).input_ids), -2)  # An end marker and a newline follow.
    assert tokenizer.decode(ids[reply]) == REPLY
    errors = {}
    for part, expected in hooked_vectors(folder, ids).items():
        settings = {"site": part, "precision": "32"}
        vectors = probing.extract_features(folder, [CONVERSATION], settings=settings).vectors
        errors[part] = largest_error(torch.from_numpy(vectors[:, 0]), expected[:, reply].mean(1))
    return errors


def hub_model(name):
    hub_files(name, "*.json", "*.txt")
    return hub_files(name, "model.safetensors")


@pytest.mark.parametrize("kind", MODULES)
def test_a_tiny_model_gives_what_plain_hooks_do(tmp_path, kind):
    assert max(errors_on_plain_text(save_tiny(tmp_path, kind)).values()) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("google-bert/bert-base-uncased", 1e-3),
        ("openai-community/gpt2", 1e-3),
        # In transformers alone, its heads differ by 2e-3 between float32 and float64.
        ("EleutherAI/pythia-70m", 1e-2),
    ],
)
def test_a_real_model_gives_what_plain_hooks_do(name, tolerance, monkeypatch):
    # Pythia's attention magnifies float32's rounding, so both sides must use the same kernels.
    monkeypatch.setattr("probing.models.packing._packing_gains", lambda precision: False)
    assert max(errors_on_plain_text(hub_model(name)).values()) < tolerance


@pytest.mark.slow
def test_a_real_reply_gives_what_plain_hooks_do():
    assert max(errors_on_a_reply(hub_model(CHAT_MODEL)).values()) < 1e-3


def test_a_model_whose_layers_share_one_block_is_refused(tmp_path):
    with pytest.raises(ProbingError, match=r"site=mlp cannot be found .* 2 separate blocks"):
        probing.extract_features(save_tiny(tmp_path, "albert"), [TEXT], settings={"site": "mlp"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "heads"),
    [
        ("Gemma2", "right"),
        ("OPT", "right"),
        ("ConvBert", "refused"),
        ("DiffLlama", "refused"),
        ("Nystromformer", "refused"),
    ],
)
def test_unusual_blocks_are_read_rightly_or_refused(kind, heads):
    states = [state for state, _ in check(kind.lower(), f"{kind}Model").values()]
    assert states == ["right", "right", "right", heads]
