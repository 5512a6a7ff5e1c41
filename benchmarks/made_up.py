"""Models and a treebank that need no download."""

import random
import string
from pathlib import Path

import torch
import transformers

from probing.data.sample.examples import sample_splits
from probing.data.task import Task
from probing.models.loading import quiet_transformers

_WORDS = [f"w{number}" for number in range(5000)]
_ARC_LABELS, _MEAN_LENGTH = 49, 15  # As in EWT.


def write_models(folder: Path, blocks: int, width: int) -> tuple[Path, Path]:
    """A random masked language model of BERT's shape, and a classifier whose weights lie near."""
    seen = {word.lower() for e in sample_splits(Task("pos"))["train"] for word in e.words}
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    pieces += [*(f"##{letter}" for letter in letters), *sorted(seen), *_WORDS]
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    config = transformers.BertConfig(
        num_hidden_layers=blocks,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=max(1, width // 64),
        # Devices draw different masks, so their fine-tuning would not compare.
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    torch.manual_seed(0)
    with quiet_transformers():
        transformers.BertForMaskedLM(config).save_pretrained(base := folder / "base")
        tuned = transformers.BertForSequenceClassification.from_pretrained(base)
        for weight in tuned.parameters():
            weight.data += 0.005 * torch.randn_like(weight)
        tuned.save_pretrained(folder / "tuned")
    for name in ("base", "tuned"):
        transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / name)
    return base, folder / "tuned"


def write_decoders(folder: Path, tokenizer: Path) -> tuple[Path, Path]:
    """Write a small random language model of Llama's shape, and a copy whose weights lie near."""
    config = transformers.LlamaConfig(
        num_hidden_layers=2, hidden_size=128, intermediate_size=256, num_attention_heads=2
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config)
    base, tuned = folder / "decoder", folder / "tuned-decoder"
    with quiet_transformers():
        model.save_pretrained(base)
        for weight in model.parameters():
            weight.data += 0.005 * torch.randn_like(weight)
        model.save_pretrained(tuned)
        for path in (base, tuned):
            transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(path)
    return base, tuned


def write_long_texts(path: Path, rows: int = 40, words: int = 480) -> None:
    """Write a table of long random texts with two labels."""
    draws = random.Random(0)
    lines = [f"{' '.join(draws.choices(_WORDS, k=words))},{'ab'[row % 2]}" for row in range(rows)]
    path.write_text("\n".join(["text,label", *lines]) + "\n", encoding="utf-8")


def write_treebank(path: Path, sentences: int) -> list[str]:
    """Random words on random trees, where a word decides its label. Returns the sentences."""
    draws, texts = random.Random(0), []
    with path.open("w") as out:
        for _ in range(sentences):
            length = min(100, 3 + int(draws.expovariate(1 / (_MEAN_LENGTH - 3))))
            words = draws.choices(_WORDS, k=length)
            for place, word in enumerate(words):
                head = place and draws.randint(max(1, place - 5), place)
                label = f"arc{int(word[1:]) % _ARC_LABELS}" if head else "root"
                out.write(f"{place + 1}\t{word}\t_\tX\tX\t_\t{head}\t{label}\t_\t_\n")
            out.write("\n")
            texts.append(" ".join(words))
    return texts
