"""Time and memory on large data, with the 2-layer BERT. The labels here are generated."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import Timed, time_command
from benchmarks.timing import ratio_line
from probing.data.corpora import catalog
from probing.data.corpora.download import fetch
from probing.data.text_file import TextFile

_SPLITS = ("train", "dev", "test")
_ENDINGS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_LABELS, _TARGETS, _WORDS = 3000, 5000, 400
_VOCABULARY = ("the", "cat", "sat", "on", "a", "mat", "and", "we", "saw", "it", "there", "again")


def scale(repeats: int) -> None:
    """Start-up would flatter the ratio, so a run on 20 sentences is taken off both."""
    rounds = [(_treebank(1, 20), _treebank(1), _treebank(10)) for _ in range(repeats)]
    seconds = [[timed.stages["Training"] for timed in runs] for runs in rounds]
    once, tenfold = ([of_round[n] - of_round[0] for of_round in seconds] for n in (1, 2))
    print(ratio_line("10 times EWT, to read and encode", tenfold, once))
    _print_memory("10 times EWT", rounds[-1][-1])
    draws = random.Random(0)

    def record(words: int, spans: Sequence[Sequence[Sequence[int]]], labels: int) -> str:
        targets = [
            {f"span{n}": span for n, span in enumerate(target_spans, 1)}
            | {"label": str(draws.randrange(labels))}
            for target_spans in spans
        ]
        text = " ".join(draws.choices(_VOCABULARY, k=words))
        return json.dumps({"text": text, "targets": targets}) + "\n"

    each_word = [[(at, at + 1)] for at in range(12)]
    sizes = {"train": 12_000, "dev": 2000, "test": 2000}  # As many sentences as EWT has.
    files = {s: [record(12, each_word, _LABELS) for _ in range(n)] for s, n in sizes.items()}
    _print_memory(f"{_LABELS:,} labels", _run("custom", files))

    pairs = [[sorted(draws.sample(range(_WORDS), 2)) for _ in "12"] for _ in range(_TARGETS)]
    files = {split: [record(_WORDS, pairs, 2)] for split in _SPLITS}
    _print_memory(f"a sentence with {_TARGETS:,} pairs of long spans", _run("custom", files, 5))


def _print_memory(name: str, timed: Timed) -> None:
    print(f"{name}: peak memory {timed.peak_gb:.2f} GB; {timed.seconds:.0f} s")


def _treebank(copies: int, sentences: int | None = None) -> Timed:
    """Each copy's sentences end in another word, so that no features are shared."""
    files = {}
    for split in _SPLITS:
        blocks = TextFile(fetch(catalog.UD_EWT) / f"en_ewt-ud-{split}.conllu").blocks()
        trees = [[x for _, x in rows if x.split("\t")[0].isdecimal()] for rows in blocks]
        files[split] = [
            "\n".join([*rows, f"{len(rows) + 1}\t{word}\t_\tX\tX\t_\t1\tdep\t_\t_", "\n"])
            for word in _ENDINGS[:copies]
            for rows in trees[:sentences]
        ]
    return _run("dependencies", files)


def _run(task: str, files: dict[str, list[str]], steps: int = 100) -> Timed:
    """Write these splits to files, and time a short probe run on them."""
    with TemporaryDirectory() as scratch:
        for split, parts in files.items():
            Path(scratch, split).write_text("".join(parts), encoding="utf-8")
        run = (f"task={task}", "model=bert-tiny", f"recipe.max_steps={steps}", "logger=none")
        return time_command(Path(scratch), *run, *(f"data.{s}={s}" for s in files))
