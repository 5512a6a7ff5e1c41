"""Tiny checkpoints as people have them. A folder `right/` holds the intended model."""

import json
import string
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf
from safetensors.torch import save_file
from tokenizers import normalizers, pre_tokenizers

CHARACTERS = string.ascii_letters + string.digits + string.punctuation
PIECES = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Mira", "mira", "rows", "fine", "42"),
    *CHARACTERS,
    *(f"##{character}" for character in CHARACTERS),
]
SIZE: dict[str, Any] = {"vocab_size": len(PIECES), "hidden_size": 16, "num_hidden_layers": 2}
BLOCKS: dict[str, Any] = {**SIZE, "num_attention_heads": 2, "intermediate_size": 32}
MARKERS = ["[E1]", "[/E1]"]


def tokenizer(lower: bool = False) -> Any:
    vocab = {piece: number for number, piece in enumerate(PIECES)}
    return hf.BertTokenizer(vocab=vocab, do_lower_case=lower)


def bert() -> Any:
    return hf.BertModel(hf.BertConfig(**BLOCKS))


def opt(**options: int) -> Any:
    config = hf.OPTConfig(**SIZE, num_attention_heads=2, ffn_dim=32, **options)
    return hf.OPTForCausalLM(config)


def save(folder: Path, *parts: Any) -> None:
    for part in (tokenizer(), *parts):
        part.save_pretrained(folder)


def opt_random_weights(folder: Path) -> None:
    model = opt()
    save(folder / "right", model)
    save(folder, model.config)
    weights = {f"_orig_mod.{key}": value.clone() for key, value in model.state_dict().items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def mamba_layer_shift(folder: Path) -> None:
    save(folder, hf.MambaModel(hf.MambaConfig(**SIZE, state_size=4)))


def rwkv_layer_shift(folder: Path) -> None:
    save(folder, hf.RwkvModel(hf.RwkvConfig(**SIZE)))


def stale_single_file(folder: Path) -> None:
    old, new = bert(), bert()
    save(folder, old)
    new.save_pretrained(folder, max_shard_size="30KB")
    save(folder / "right", new)


def tokenizer_class_overrides_json(folder: Path) -> None:
    own = tokenizer()
    own.backend_tokenizer.normalizer = normalizers.NFKC()
    own.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Digits(individual_digits=True)]
    )
    save(folder, bert(), own)


def added_marker_split(folder: Path) -> None:
    model, own = bert(), tokenizer()
    own.add_special_tokens({"additional_special_tokens": MARKERS})
    model.resize_token_embeddings(len(own), mean_resizing=False)
    save(folder, model, own)


def cased_vocab_lowercased(folder: Path) -> None:
    bert().save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(PIECES) + "\n")


def pickled_weights(folder: Path) -> None:
    model = bert()
    save(folder / "right", model)
    save(folder, model.config)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")


def lightning_checkpoint(folder: Path) -> None:
    model = bert()
    save(folder / "base", bert())
    save(folder / "right", model)
    wrapper = torch.nn.ModuleDict({"encoder": model, "head": torch.nn.Linear(16, 2)})
    state = {"state_dict": wrapper.state_dict(), "epoch": 1, "pytorch-lightning_version": "2.6.0"}
    torch.save(state, folder / "last.ckpt")
    torch.save(model.state_dict(), folder / "state_dict.pt")


def lora_saved_embeddings(folder: Path) -> None:
    save(folder / "base", hf.LlamaForCausalLM(hf.LlamaConfig(**BLOCKS)))
    model, own = hf.AutoModelForCausalLM.from_pretrained(folder.resolve() / "base"), tokenizer()
    own.add_tokens(MARKERS)
    model.resize_token_embeddings(len(own), mean_resizing=False)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        target_modules=["q_proj", "v_proj"],
        modules_to_save=["embed_tokens", "lm_head"],
        init_lora_weights=False,
    )
    adapted = peft.get_peft_model(model, config)
    for name, weight in adapted.named_parameters():
        if "modules_to_save" in name:  # As if trained, so that the copy differs from the base's.
            torch.nn.init.normal_(weight, std=0.02)
    save(folder, adapted, own)
    save(folder / "right", adapted.merge_and_unload(), own)


def dpr_context_encoder(folder: Path) -> None:
    save(folder, hf.DPRContextEncoder(hf.DPRConfig(**BLOCKS)))


def gemma3_wrapper(folder: Path) -> None:
    text = {**BLOCKS, "num_key_value_heads": 1, "head_dim": 8}
    vision = {**BLOCKS, "image_size": 8, "patch_size": 4}
    config = hf.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    save(folder, hf.Gemma3ForConditionalGeneration(config))


def bert2bert(folder: Path) -> None:
    halves = hf.BertConfig(**BLOCKS), hf.BertConfig(**BLOCKS)
    config = hf.EncoderDecoderConfig.from_encoder_decoder_configs(*halves)
    save(folder, hf.EncoderDecoderModel(config))


def slow_tokenizer(folder: Path) -> None:
    hf.RobertaModel(hf.RobertaConfig(**BLOCKS)).save_pretrained(folder)
    pieces = ["Mi@@", "ra", *CHARACTERS, *(f"{character}@@" for character in CHARACTERS)]
    (folder / "vocab.txt").write_text("".join(f"{piece} 1\n" for piece in pieces))
    (folder / "bpe.codes").write_text("M i 2\nr a</w> 1\n")
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "PhobertTokenizer"})
    )


def deberta_bf16(folder: Path) -> None:
    config = hf.DebertaConfig(**BLOCKS, relative_attention=True, pos_att_type=["c2p", "p2c"])
    save(folder, hf.DebertaModel(config))


def opt_projected(folder: Path) -> None:
    save(folder, opt(word_embed_proj_dim=8))
