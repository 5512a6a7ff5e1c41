"""Dependency parsing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel

from probing.analyses.downstream.task import Batch, Downstream, Scored, finite
from probing.data.batches import expand_spans
from probing.data.example import Example
from probing.data.trees import heads_of
from probing.metrics.arborescence import best_tree
from probing.models.heads.biaffine import Biaffine
from probing.models.heads.options import PARSER_FILE
from probing.models.placement import Sequences, WordSpans, align_words, place_words
from probing.models.pooled import PieceIds
from probing.probes.pooling import MeanPooler
from probing.terminal import Notes

_UNSEEN = -1

Parse = tuple[list[int], list[int]]
"""Each word's head, and the number of its label."""


@dataclass(frozen=True, slots=True)
class _Sentence:
    windows: list[PieceIds]
    spans: WordSpans
    heads: list[int]
    labels: list[int]

    @property
    def pieces(self) -> int:
        return sum(map(len, self.windows))


class Parser(nn.Module):
    """A transformer under a biaffine scorer."""

    def __init__(self, transformer: Any, scorer: Biaffine) -> None:
        super().__init__()
        self.transformer, self.scorer = transformer, scorer
        self.pooler = MeanPooler(transformer.config.hidden_size)

    @property
    def base_model(self) -> nn.Module:
        is_two_stacks = getattr(self.transformer.config, "is_encoder_decoder", False)
        return self.transformer.get_encoder() if is_two_stacks else self.transformer

    def forward(self, batch: Batch) -> Tensor:
        """[B, W, D]: each word is the mean of its pieces."""
        states = self.base_model(**batch["inputs"]).last_hidden_state
        pieces = states[batch["inputs"]["attention_mask"].bool()][batch["members"]].float()
        words = self.pooler(pieces, batch["word_of_member"], batch["words"])
        return words.new_zeros(*batch["mask"].shape, words.shape[1]).index_put(
            (batch["mask"],), words
        )


class Parsing(Downstream[_Sentence]):
    """Each word's head and relation, decoded as one tree."""

    baseline_rule = "each word hangs on the next"

    def _choose_labels(self, notes: Notes) -> list[str]:
        gold = {
            name: [target.labels[0] for example in split.examples for target in example.targets]
            for name, split in self.corpus.splits.items()
        }
        labels = self.stored_scorer().labels if self.base.eval_only else sorted(set(gold["train"]))
        self._note_unseen(gold, labels, notes)
        return labels

    def stored_scorer(self) -> Biaffine:
        return Biaffine.load(self.base.checkpoint.folder / PARSER_FILE)

    def _units(self, items: list[Example], notes: Notes, split: str) -> list[_Sentence]:
        number, units = {label: index for index, label in enumerate(self.labels)}, []
        aligned = align_words([example.words for example in items], self.aligner, notes)
        for example, text in zip(items, aligned, strict=True):
            inputs = Sequences(self.aligner)
            spans = place_words(text, inputs)
            labels = [number.get(target.labels[0], _UNSEEN) for target in example.targets]
            units.append(_Sentence(inputs.sequences, spans, heads_of(example), labels))
        return units

    def load_model(self) -> nn.Module:
        transformer = self.base.load(AutoModel, self.pad_id)
        if self.base.eval_only:
            return Parser(transformer, self.stored_scorer())
        return Parser(transformer, Biaffine(transformer.config.hidden_size, self.labels))

    def save(self, model: Parser, folder: Path) -> None:
        model.transformer.save_pretrained(folder)
        model.scorer.save(folder / PARSER_FILE)

    def collate(self, units: Sequence[_Sentence]) -> Batch:
        starts = np.cumsum([0, *(unit.pieces for unit in units)])
        spans = np.concatenate([u.spans + start for u, start in zip(units, starts, strict=False)])
        members, word_of_member = expand_spans(spans)
        heads = pad_sequence([torch.tensor(u.heads) for u in units], True, padding_value=-1)
        return {
            "inputs": self.inputs([window for unit in units for window in unit.windows]),
            "members": torch.from_numpy(members),
            "word_of_member": torch.from_numpy(word_of_member),
            "words": len(spans),
            "mask": heads >= 0,
            "heads": heads,
            "labels": torch.tensor([label for unit in units for label in unit.labels]),
        }

    @cached_property
    def _mean_words(self) -> float:
        return float(np.mean([len(unit.heads) for unit in self.units["train"]]))

    def loss(self, model: Any, batch: Batch) -> Tensor:
        words, mask, heads = model(batch), batch["mask"], batch["heads"]
        arcs = model.scorer.arcs(words).masked_fill(~mask[:, None], -torch.inf)
        relations = model.scorer.relations(words, heads, mask)
        loss = F.cross_entropy(arcs[mask], heads[mask], reduction="sum")
        loss = loss + F.cross_entropy(relations, batch["labels"], reduction="sum")
        return loss / self._mean_words  # Every word weighs the same, in whatever batch.

    def predict(self, model: Any, batch: Batch) -> list[Any]:
        words, mask = model(batch), batch["mask"]
        return decode_trees(model.scorer, words, model.scorer.arcs(words), mask)

    def score(self, split: str, predictions: Sequence[Parse]) -> Scored:
        lines, rows = [], []
        for example, (heads, numbers) in zip(
            self.corpus.splits[split].examples, predictions, strict=True
        ):
            labels = [self.labels[number] for number in numbers]
            gold_heads, gold = heads_of(example), [t.labels[0] for t in example.targets]
            attached = [w for w, head in enumerate(heads) if head == gold_heads[w]]
            labelled = sum(labels[w] == gold[w] for w in attached)
            universal = sum(labels[w].split(":")[0] == gold[w].split(":")[0] for w in attached)
            rows.append((labelled, len(attached), universal, len(heads)))
            line = {"words": example.words, "heads": gold_heads, "labels": gold}
            lines.append(line | {"preds": {"heads": heads, "labels": labels}})
        columns = map(list, zip(*rows, strict=True))
        return Scored(
            dict(zip(("las", "uas", "las_universal", "targets"), columns, strict=True)), lines
        )

    def baseline(self, split: str) -> Scored:
        sizes = (len(unit.heads) for unit in self.units[split])
        counts = self.score(split, [([*range(1, n), n - 1], [0] * n) for n in sizes]).counts
        return Scored({key: counts[key] for key in ("uas", "targets")}, [])


def decode_trees(scorer: Biaffine, words: Tensor, arcs: Tensor, mask: Tensor) -> list[Parse]:
    """For each sentence, the best tree, and the best label for each of its arcs."""
    scores, lengths = finite(arcs).cpu().double().numpy(), mask.sum(1).tolist()
    trees = [best_tree(own[:n, :n]) for own, n in zip(scores, lengths, strict=True)]
    heads = pad_sequence([torch.tensor(tree) for tree in trees], True).to(mask.device)
    labels = finite(scorer.relations(words, heads, mask)).argmax(dim=1).split(lengths)
    return [(tree, of_tree.tolist()) for tree, of_tree in zip(trees, labels, strict=True)]
