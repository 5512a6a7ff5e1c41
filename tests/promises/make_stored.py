"""Makes the stored runs of a new format: python -m tests.promises.make_stored format-N

Older formats' folders are never made again, since they stand for what users have on disk.
"""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import transformers

import probing
from probing import finetune
from probing.models.heads import parser
from probing.runs import record

SENTENCES = [("Dogs", "bark"), ("Cats", "sleep"), ("Dogs", "sleep"), ("Cats", "bark")]
DATA = {"data.train": "own.conllu", "data.dev": "own.conllu", "data.test": "own.conllu"}
PROBE = DATA | {"recipe.max_steps": 20, "precision": "32"}
EDGE = PROBE | {"probe.projection": 4, "head.hidden": 4}
TREE = PROBE | {"task.rank": 2}


def write_inputs():
    rows = "1\t{}\t_\tNOUN\tNNS\t_\t2\tnsubj\t_\t_\n2\t{}\t_\tVERB\tVBP\t_\t0\troot\t_\t_\n\n"
    Path("own.conllu").write_text("".join(rows.format(*words) for words in SENTENCES))
    Path("own.csv").write_text("text,label\n" + "".join(f"{a} {b},{b}\n" for a, b in SENTENCES))
    texts = (f"{a} {b} {c} {d},{b}\n" for a, b in SENTENCES for c in "abcd" for d in "ab")
    Path("texts.csv").write_text("text,label\n" + "".join(texts))
    texts = (f"{a} {b} {c} {d},{b}\n" for a, b in SENTENCES for c in "abcd" for d in "abcd")
    Path("many.csv").write_text("text,label\n" + "".join(texts))
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "dogs",
        "cats",
        "bark",
        "sleep",
        *"abcd",
    ]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 16}
    config = transformers.BertConfig(
        vocab_size=len(pieces), num_hidden_layers=1, num_attention_heads=1, **sizes
    )
    transformers.set_seed(0)
    transformers.BertModel(config).save_pretrained("base")
    transformers.BertTokenizer(vocab={x: n for n, x in enumerate(pieces)}).save_pretrained("base")


def main():
    folder = Path(__file__).parent / sys.argv[1]
    folder.mkdir()
    os.chdir(folder)
    os.environ["PROBING_CACHE"] = "cache"
    write_inputs()
    # A head of the usual widths would take over a megabyte.
    parser.Biaffine = partial(parser.Biaffine, arc_width=4, label_width=4)
    for task, file in (("dep", "own.conllu"), ("mnli", "own.csv")):
        run = [f"downstream={task}", f"data.train={file}", f"data.dev={file}", "training.epochs=1"]
        sys.argv[1:] = ["model.path=base", *run, "precision=32", "logger=none"]
        finetune.main()
        (path,) = Path("outputs/runs").glob(f"finetune-{task}-*/result.json")
        stored = record.read(path.parent)
        tuned = Path(stored["checkpoint"]).relative_to(Path.cwd())
        record.write(path.parent, stored | {"checkpoint": f"/elsewhere/{tuned}"})
    for model in ("base", tuned):
        probing.run_probe(model, "dependencies", "mix", EDGE)
    probing.run_probe("base", "pos", "layerwise", EDGE | {"mdl.sizes": [2]})
    probing.run_probe("base", "tree_depth", "top", TREE)
    probing.run_probe("base", "pos", settings=DATA | {"head": "logistic", "precision": "32"})
    probing.run_probe("base", data="texts.csv", settings={"head": "ridge", "precision": "32"})
    probing.compare_models("base", tuned, "own.conllu")
    probing.locate_change("base", tuned, "own.csv")
    edit = {"intervention.draws": 2, "head.C": 1, "precision": "32"}
    for name in ("erase", "steer"):
        probing.run_intervention(tuned, None, name, 1, edit, data="many.csv")
    asked = {"probe.given": "lexical"}, {"transfer.models": str(tuned)}
    for more in asked:
        probing.run_probe(
            "base", "pos", settings=DATA | {"head": "ridge", "precision": "32"} | more
        )
    for scratch in [Path("cache"), *Path("outputs/runs").glob(".*")]:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
