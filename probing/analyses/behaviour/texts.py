"""Heads that give one output for a whole text: classifiers, scorers and embedding models."""

from collections.abc import Collection, Sequence
from statistics import pvariance
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from probing.analyses.behaviour.behaviour import Behaviour, Output, Unit, UnitCounts
from probing.analyses.downstream.classification import named_outputs, spelled_as
from probing.analyses.downstream.task import Batch, classifier_pad_id
from probing.errors import quoted
from probing.metrics.behaviour import SQUARED_ERROR
from probing.metrics.intervals import intervals_of
from probing.metrics.metric import Counts
from probing.models.pooled import PieceIds
from probing.models.stack import text_stack

NAMING_ADVICE = (
    "Labels are matched by name: say what the data calls each output, in the model's order, as in "
    "'behaviour.labels=[0,1]'."
)


class _OfTexts(Behaviour):
    def _inputs(self) -> list[PieceIds]:
        """A long text loses its end, as it does wherever such a model is used."""
        aligner = self.aligner
        pieces = (aligner.pieces(list(example.typed_texts)) for example in self.items)
        found = [aligner.fitted(*(x or (aligner.unknown,) for x in own)) for own in pieces]
        cut = sum(lost for _, lost in found)
        message = f"{cut:,} texts have over {aligner.max_length} pieces, and lose their ends."
        self.notes.add("cut_texts", message, cut)
        return [ids for ids, _ in found]


class SequenceHead(_OfTexts):
    """One class, a set of labels, or a number, as the model's config says."""

    head_class = AutoModelForSequenceClassification

    def prepare(self) -> None:
        outputs = named_outputs(self.config, self.setting.options.labels, "behaviour.labels")
        kind = getattr(self.config, "problem_type", None)
        self._is_multi = kind == "multi_label_classification"
        self._is_number = kind == "regression" or (len(outputs) == 1 and not self._is_multi)
        given = [x.targets[0].labels if x.texts else () for x in self.items]
        self.labels = spelled_as(outputs, {label for own in given for label in own})
        gold = self._gold(given) if any(given) and self.setting.options.use_labels else None
        if not any(given) and any(t.labels for x in self.items for t in x.targets):
            self.leave_labels("they are of words or spans, and the model labels whole texts")
        self._has_gold = gold is not None
        self.units = [Unit(n, ids, gold and gold[n]) for n, ids in enumerate(self._inputs())]
        inputs = [unit.ids for unit in self.units]
        self.pad_id = classifier_pad_id(self.config, self.aligner.tokenizer, inputs)
        self.config.pad_token_id = self.config.get_text_config().pad_token_id = self.pad_id

    def _gold(self, given: Sequence[tuple[str, ...]]) -> list[Any] | None:
        names = sorted({label for own in given for label in own})
        if self._is_number:
            try:
                if self.config.problem_type == "regression" and len(self.labels) == 1:
                    return [float(own[0]) if own else None for own in given]
            except ValueError:
                pass
            self.leave_labels("the model gives a score that is not known to predict them")
        elif not set(names) <= set(self.labels):
            outputs = f"the model's outputs are {quoted(self.labels, 120)}"
            self.leave_labels(f"the data has {quoted(names, 120)}, but {outputs}", NAMING_ADVICE)
        elif self._is_multi:
            return [sorted(map(self.labels.index, own)) for own in given]
        elif any(len(own) > 1 for own in given):
            self.leave_labels("some texts have several, but the model gives one", "Keep one.")
        else:
            return [self.labels.index(own[0]) if own else None for own in given]
        return None

    def expected_outputs(self, unit: Unit) -> Sequence[Collection[int] | None]:
        return [unit.gold if self._is_multi or unit.gold is None else [unit.gold]]

    @property
    def matches_labels_by_number(self) -> bool:
        return self._has_gold if self._is_number else super().matches_labels_by_number

    def _beats_a_constant_answer(self, counts: Counts) -> bool:
        if not self._is_number:
            return super()._beats_a_constant_answer(counts)
        interval = intervals_of([SQUARED_ERROR], {"": counts})[""][SQUARED_ERROR.name]
        variance = pvariance([unit.gold for unit in self.units if unit.gold is not None])
        return interval is not None and interval[1] < variance

    def log_odds(self, output: Output, label: int) -> Tensor:
        if self._is_multi:
            return output.values[:, label] - output.values[:, len(self.labels) + label]
        return super().log_odds(output, label)

    def output(self, model: Any, batch: Batch, intact: Output | None) -> Output:
        logits = model(**batch["inputs"]).logits.float()
        if self._is_number:
            return Output(logits, [[x] for x in logits[:, 0].tolist()])
        if self._is_multi:
            sets = [[own.nonzero()[:, 0].tolist()] for own in (logits > 0).cpu()]
            return Output(F.logsigmoid(torch.cat([logits, -logits], dim=1)), sets)
        return Output(logits.log_softmax(dim=1), [[x] for x in logits.argmax(dim=1).tolist()])

    def changes(self, intact: Output, output: Output) -> UnitCounts:
        if self._is_number:
            return {"distance": output.sums((intact.values - output.values).abs().mean(dim=1))}
        return super().changes(intact, output)

    def scores(self, units: Sequence[Unit], output: Output) -> UnitCounts:
        if not self._has_gold:
            return {}
        pairs = [(unit.gold, own) for unit, (own,) in zip(units, output.answers, strict=True)]
        found: UnitCounts = {"targets": [gold is not None for gold, _ in pairs]}
        if self._is_number:
            return found | {"squared_error": [0 if a is None else (a - b) ** 2 for a, b in pairs]}
        return found | {"accuracy": [gold == own for gold, own in pairs]}

    def shown(self, unit: Unit, place: int, answer: Any) -> str:
        if self._is_number:
            return f"{answer:.3g}"
        return ", ".join(self.labels[x] for x in (answer if self._is_multi else [answer]))


class Embedding(_OfTexts):
    """The last layer, pooled as sentence-transformers does it: with the special tokens."""

    def load(self) -> Any:
        return self.setting.model.load_stack()

    def prepare(self) -> None:
        how = {"mean": "the mean over its pieces", "cls": "its first piece's", "last": "its last's"}
        self.notes.add(
            "embedding",
            "the model is read without a head, and a text's vector is "
            f"{how[str(self.setting.head.pooler)]}. behaviour.* changes that.",
        )
        self.units = [Unit(number, ids) for number, ids in enumerate(self._inputs())]

    def output(self, model: Any, batch: Batch, intact: Output | None) -> Output:
        states: Tensor = text_stack(model)(**batch["inputs"]).last_hidden_state.float()
        mask = batch["inputs"]["attention_mask"]
        if (pooler := self.setting.head.pooler) != "mean":
            places = torch.arange(mask.shape[1], device=mask.device)
            mask = places == (mask.sum(dim=1, keepdim=True) - 1) * (pooler == "last")
        vectors = F.normalize(states.masked_fill(mask[:, :, None] == 0, 0).sum(dim=1), dim=1)
        return Output(vectors, [[None]] * len(vectors))

    def changes(self, intact: Output, output: Output) -> UnitCounts:
        """By the distance, so that equal vectors give exactly 1."""
        return {"cosine": output.sums(1 - (intact.values - output.values).square().sum(dim=1) / 2)}

    def shown(self, unit: Unit, place: int, answer: Any) -> str:
        return ""
