"""python -m benchmarks.large_model [OVERRIDE ...]: the peak memory of probing 3 billion weights.

A random decoder of Llama 3.2 3B's shape is saved in bf16 shards (6.4 GB of disk, freed afterwards),
and probed at its middle layer on 50 sentences. Needs Linux.
"""

import json
import os
import random
import subprocess
import sys
import time
from multiprocessing import Process
from pathlib import Path
from tempfile import TemporaryDirectory

_BLOCKS, _SENTENCES, _LIMIT_GB = 28, 50, 8
_WORDS = {
    "noun": ["goat", "crane", "plum", "ferry", "bridge", "soup"],
    "verb": ["eats", "sees", "finds", "leaves", "opens", "likes"],
    "other": ["the", "a", "old", "late", "near", "and"],
}


def write_model(folder: Path) -> None:
    """A shard for each block, all with one random block's values."""
    import torch
    import transformers
    from safetensors.torch import save_file

    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=128_256,
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=_BLOCKS,
        num_attention_heads=24,
        num_key_value_heads=8,
        tie_word_embeddings=True,
        dtype="bfloat16",
    )
    with torch.device("meta"):
        shapes = dict(transformers.AutoModelForCausalLM.from_config(config).named_parameters())
    shards: dict[str, list[str]] = {}
    for key in shapes:
        number = int(key.split(".")[2]) + 1 if ".layers." in key else 0
        shards.setdefault(f"model-{number:05}.safetensors", []).append(key)
    values: dict[str, torch.Tensor] = {}
    for name, keys in shards.items():
        parts = {key: key.split(".", 3)[3] if ".layers." in key else key for key in keys}
        for key, part in parts.items():
            if part not in values:
                drawn = torch.ones(shapes[key].shape, dtype=torch.bfloat16)
                values[part] = drawn.normal_(std=0.02) if drawn.ndim > 1 else drawn
        save_file({key: values[part] for key, part in parts.items()}, folder / name)
    index = {
        "metadata": {},
        "weight_map": {k: name for name, members in shards.items() for k in members},
    }
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    config.save_pretrained(folder)
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *(x for members in _WORDS.values() for x in members),
    ]
    transformers.BertTokenizer(vocab={x: n for n, x in enumerate(pieces)}).save_pretrained(folder)
    print(f"{sum(weight.numel() for weight in shapes.values()):,} weights", flush=True)


def write_sentences(path: Path) -> None:
    """Of 12 tagged words each."""
    draw = random.Random(0)
    tagged = [f"{word}\t{tag}\n" for tag, words in _WORDS.items() for word in words]
    path.write_text("\n".join("".join(draw.choices(tagged, k=12)) for _ in range(_SENTENCES)))


def main(overrides: list[str]) -> int:
    """Fails if the run does, or takes more than the limit."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (model := folder / "decoder").mkdir()
        # In a process of its own: a child's peak would start from this one's size.
        (writer := Process(target=write_model, args=(model,))).start()
        writer.join()
        write_sentences(folder / "tags.tsv")
        run = [f"model.path={model}", "task=custom", f"data.train={folder / 'tags.tsv'}"]
        run += ["probe=layer", f"probe.layer={_BLOCKS // 2}", "recipe.max_steps=200", "logger=none"]
        started = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-m", "probing.train", *run, f"output_dir={folder}", *overrides],
            env=os.environ | {"PROBING_CACHE": str(folder / "cache")},
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    peak = usage.ru_maxrss * 1024 / 1e9
    print(f"Peak memory {peak:.1f} GB, mapped files included; {time.monotonic() - started:.0f} s")
    return int(process.returncode != 0 or peak > _LIMIT_GB)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
