"""The head of a dependency parser, which gives each word a head word and a relation to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel

from probing.data.batches import expand_spans
from probing.data.example import Example
from probing.data.trees import heads_of, tree_fault
from probing.metrics.arborescence import best_tree
from probing.models.heads.biaffine import Biaffine
from probing.models.heads.head import (
    IMPOSSIBLE,
    UNSEEN_LABEL,
    Batch,
    ExampleCounts,
    Predictions,
    TrainableHead,
    counts_by_name,
    note_unseen_labels,
)
from probing.models.heads.inputs import InputFormat
from probing.models.heads.labels import LabelMismatch
from probing.models.heads.options import PARSER_FILE
from probing.models.heads.words import EncodedSentence, encode_sentences, join_sentences
from probing.models.numerics import require_finite
from probing.terminal import Notes

SentenceBatch = Batch[EncodedSentence]


class ParserModel(nn.Module):
    """A transformer under a biaffine scorer."""

    def __init__(self, transformer: Any, scorer: Biaffine) -> None:
        super().__init__()
        self.transformer = transformer
        self.scorer = scorer

    @property
    def base_model(self) -> nn.Module:
        """The stack that reads the sentence, which is the encoder if the model has two."""
        has_two_stacks = getattr(self.transformer.config, "is_encoder_decoder", False)
        return self.transformer.get_encoder() if has_two_stacks else self.transformer

    def forward(self, batch: SentenceBatch) -> Tensor:
        """Return each word's vector [B, W, D], which is the mean of its tokens' activations."""
        is_token = batch.inputs["attention_mask"].bool()
        is_word = batch.tensors["is_word"]
        token_counts = batch.tensors["token_counts"]  # [N]
        activations = self.base_model(**batch.inputs).last_hidden_state[is_token]
        tokens = activations[batch.tensors["tokens"]].float()
        hidden_size = tokens.shape[1]
        sums = tokens.new_zeros(len(token_counts), hidden_size)
        sums.index_add_(0, batch.tensors["word_of_token"], tokens)
        words = sums / token_counts[:, None]  # [N, D]
        return words.new_zeros(*is_word.shape, hidden_size).index_put((is_word,), words)


class ParserOutputs(NamedTuple):
    """The scores of arcs, and what it takes to score relations once heads are chosen."""

    arcs: Tensor  # [B, W, W]
    words: Tensor  # [B, W, D]
    scorer: Biaffine


class Parser(TrainableHead[EncodedSentence]):
    """Decodes each sentence as one tree. A word's answer is `[head, relation]`, as numbers."""

    model_class = AutoModel
    baseline_rule = "each word hangs on the next"

    def __init__(
        self,
        inputs: InputFormat,
        labels: Sequence[str],
        scorer_file: Path | None = None,
        mean_sentence_length: float = 1.0,
    ) -> None:
        """Without a `scorer_file`, the model gets a new scorer to train."""
        super().__init__(inputs, labels)
        self._scorer_file = scorer_file
        self._mean_sentence_length = mean_sentence_length

    @classmethod
    def from_checkpoint(cls, inputs: InputFormat, folder: Path) -> "Parser":
        """Return the head of the trained parser that was saved in `folder`."""
        return cls(inputs, Biaffine.load(folder / PARSER_FILE).labels, folder / PARSER_FILE)

    def match_labels(self, examples: Sequence[Example], wanted: bool, notes: Notes) -> bool:
        if all(map(_is_tree, examples)):
            return wanted
        if any(target.labels for example in examples for target in example.targets):
            raise LabelMismatch("they are not dependency trees")
        return False

    def encode(
        self, examples: Sequence[Example], notes: Notes, split: str = "test"
    ) -> list[EncodedSentence]:
        if self.uses_labels:
            gold = [relation for example in examples for relation in relations_of(example)]
            note_unseen_labels(gold, self.labels, split, notes)
        return encode_sentences(examples, self.aligner, notes)

    def complete(self, transformer: Any) -> nn.Module:
        if self._scorer_file is None:
            scorer = Biaffine(transformer.config.hidden_size, self.labels)
        else:
            scorer = Biaffine.load(self._scorer_file)
        return ParserModel(transformer, scorer.to(next(transformer.parameters()).device))

    def save(self, model: ParserModel, folder: Path) -> None:
        """Save the transformer as usual, and the scorer in a file of its own beside it."""
        model.transformer.save_pretrained(folder)
        model.scorer.save(folder / PARSER_FILE)

    def collate(self, examples: Sequence[EncodedSentence]) -> SentenceBatch:
        windows, word_spans = join_sentences(examples)
        tokens, word_of_token = expand_spans(word_spans)
        lengths = torch.tensor([len(sentence.word_spans) for sentence in examples])
        tensors = {
            "tokens": torch.from_numpy(tokens),
            "word_of_token": torch.from_numpy(word_of_token),
            "token_counts": torch.from_numpy(word_spans[:, 1] - word_spans[:, 0]),  # [N]
            "is_word": torch.arange(int(lengths.max())) < lengths[:, None],  # [B, W]
        }
        if self.uses_labels:
            number = {label: index for index, label in enumerate(self.labels)}
            gold = [label for sentence in examples for label in relations_of(sentence.example)]
            tensors["relations"] = torch.tensor([number.get(label, UNSEEN_LABEL) for label in gold])
            tensors["heads"] = _padded_heads([heads_of(sentence.example) for sentence in examples])
        return Batch(examples, self.inputs.padded(windows), tensors)

    def forward(self, model: ParserModel, batch: SentenceBatch) -> ParserOutputs:
        words = model(batch)
        return ParserOutputs(model.scorer.arcs(words), words, model.scorer)

    def loss(self, outputs: ParserOutputs, batch: SentenceBatch) -> Tensor:
        is_word, heads = batch.tensors["is_word"], batch.tensors["heads"]
        arcs = outputs.arcs.masked_fill(~is_word[:, None], -torch.inf)[is_word]  # [N, W]
        relations = outputs.scorer.relations(outputs.words, heads, is_word)  # [N, K]
        arc_loss = F.cross_entropy(arcs, heads[is_word], reduction="sum")
        relation_loss = F.cross_entropy(relations, batch.tensors["relations"], reduction="sum")
        # Dividing by a constant gives every word the same weight, in whatever batch.
        return (arc_loss + relation_loss) / self._mean_sentence_length

    def predict(
        self, outputs: ParserOutputs, batch: SentenceBatch, intact: Predictions | None = None
    ) -> Predictions:
        """Give the distribution over each word's head, and then that over its relation.

        An edited model's relations are taken for the heads that the intact model chose, so that
        the two distributions are about the same arcs.
        """
        is_word = batch.tensors["is_word"]
        lengths = is_word.sum(dim=1).tolist()

        def relation_logits(trees: Sequence[Sequence[int]]) -> Tensor:
            heads = _padded_heads(trees).to(is_word.device)
            return require_finite(outputs.scorer.relations(outputs.words, heads, is_word))  # [N, K]

        arcs = require_finite(outputs.arcs)
        arc_scores = arcs.cpu().double().numpy()
        trees = [best_tree(arc_scores[row, :length, :length]) for row, length in enumerate(lengths)]
        relations = relation_logits(trees)
        answers = []
        for heads, labels in zip(trees, relations.argmax(dim=1).split(lengths), strict=True):
            answers.append([list(arc) for arc in zip(heads, labels.tolist(), strict=True)])

        if intact is not None:
            relations = relation_logits([[head for head, _ in parse] for parse in intact.answers])
        arcs = arcs.masked_fill(~is_word[:, None], IMPOSSIBLE)[is_word]  # [N, W]
        values = torch.cat([arcs.log_softmax(dim=1), relations.log_softmax(dim=1)], dim=1)
        return Predictions(values, answers)

    def score(self, predictions: Predictions, batch: SentenceBatch) -> ExampleCounts:
        """Count the words with the right head (`uas`), and also the right relation (`accuracy`)."""
        rows = []
        for sentence, parse in zip(batch.examples, predictions.answers, strict=True):
            row: dict[str, float] = {"targets": len(parse)}
            row |= {"accuracy": 0, "uas": 0, "las_universal": 0}
            gold = zip(heads_of(sentence.example), relations_of(sentence.example), strict=True)
            for (head, label), (gold_head, gold_relation) in zip(parse, gold, strict=True):
                if head == gold_head:
                    relation = self.labels[label]
                    row["uas"] += 1
                    row["accuracy"] += relation == gold_relation
                    row["las_universal"] += relation.split(":")[0] == gold_relation.split(":")[0]
            rows.append(row)
        return counts_by_name(rows)

    def describe_answer(self, encoded: EncodedSentence, position: int, answer: list[int]) -> str:
        words = encoded.example.words
        head, label = answer
        description = f"{words[position]}: {self.labels[label]}"
        return description if head == position else f"{description} of {words[head]}"

    def records(self, predictions: Predictions, batch: SentenceBatch) -> list[dict[str, Any]]:
        records = []
        for sentence, parse in zip(batch.examples, predictions.answers, strict=True):
            example = sentence.example
            predicted = {
                "heads": [head for head, _ in parse],
                "labels": [self.labels[label] for _, label in parse],
            }
            gold = {"heads": heads_of(example), "labels": relations_of(example)}
            records.append({"words": example.words, **gold, "preds": predicted})
        return records

    def baseline(self, examples: Sequence[Example]) -> ExampleCounts:
        rows: list[dict[str, float]] = []
        for example in examples:
            heads = heads_of(example)
            last = len(heads) - 1  # The last word is taken for the root.
            right = sum(head == min(word + 1, last) for word, head in enumerate(heads))
            rows.append({"uas": right, "targets": len(heads)})
        return counts_by_name(rows)


def relations_of(tree: Example) -> list[str]:
    """Return each word's relation to its head."""
    return [target.labels[0] for target in tree.targets]


def _padded_heads(trees: Sequence[Sequence[int]]) -> Tensor:
    """Return the index of each word's syntactic head, padded with zeros."""
    return pad_sequence([torch.tensor(heads) for heads in trees], batch_first=True)  # [B, W]


def _is_tree(example: Example) -> bool:
    """Tell whether the targets are one labelled arc for each word, and form a tree."""
    word_spans = [(word, word + 1) for word in range(len(example.words))]
    dependents = [target.span1 for target in example.targets if target.span2 and target.labels]
    has_one_arc_a_word = dependents == word_spans and len(example.targets) == len(word_spans)
    return has_one_arc_a_word and not tree_fault(heads_of(example))
