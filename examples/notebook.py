"""Probe a model, change it in memory, and see what moved.

python examples/notebook.py [MODEL]
"""

import sys

import torch
from transformers import AutoModel, AutoTokenizer

import probing

name = sys.argv[1] if len(sys.argv) > 1 else "google/bert_uncased_L-2_H-128_A-2"
small = {"data": "sample", "data.limit": 100, "recipe.max_steps": 200}

before = probing.run_probe(name, task="pos", probe="top", settings=small)
(tags,) = probing.apply_probe(before, [["The", "farmer", "sold", "a", "horse"]])
print("Tags:", [word["labels"] for word in tags])

model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
with torch.no_grad():  # Your fine-tuning goes here.
    for weight in model.encoder.layer[-1].parameters():
        weight += 0.1 * torch.randn_like(weight)

probing.run_probe((model, tokenizer), task="pos", probe="top", settings=small)
probing.compare_models(name, (model, tokenizer), text="sample", settings={"tokens": 500})

for row in probing.load_results("outputs"):  # pandas.DataFrame takes these rows as they are.
    if row["kind"] == "edge":
        print(f"{row['model_label']}: test F1 {row['test/f1']:.3f}")
    else:
        print(f"Layer {row['layer']}: RSA {row['rsa']:.3f}")
