"""What every kind of head must tell, and the loop that asks it."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from probing.analyses.downstream.task import Batch, pad_id_of, require_embedded
from probing.data.corpus import Corpus
from probing.errors import ProbingError
from probing.metrics.behaviour import ACCURACY
from probing.metrics.intervals import intervals_of
from probing.metrics.metric import Counts
from probing.models.alignment import Aligner
from probing.models.architecture import load_config
from probing.models.batching import model_inputs
from probing.models.heads.label_order import Decision, are_numbered, check_label_order
from probing.models.heads.options import BehaviourOptions, Head
from probing.models.layers import trial
from probing.models.model import Model
from probing.models.pooled import PieceIds
from probing.models.shared_states import Path, SharedStates
from probing.terminal import Notes

NEVER = -1e9
"""The log-probability of padding. With infinity, a difference would be undefined."""

_BATCH_PIECES, _BATCH_PIECES_GPU = 1024, 8192
_CHANGES_SHOWN = 3

UnitCounts = dict[str, list[float]]
"""For each unit of a batch. They add up over units."""


@dataclass(frozen=True)
class Unit:
    """One input: a text, or a window of one."""

    item: int
    ids: PieceIds
    gold: Any = None

    @property
    def pieces(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Output:
    """A batch's N decisions, unit after unit."""

    values: Tensor  # [N, K] log-probabilities; of several distributions, side by side.
    answers: list[list[Any]]
    """For each unit, what was decided, as plain values."""

    @cached_property
    def probabilities(self) -> Tensor:
        return self.values.exp()

    def sums(self, of_decisions: Tensor) -> list[float]:
        """For each unit."""
        parts = of_decisions.cpu().double().split(list(map(len, self.answers)))
        return [float(part.sum()) for part in parts]


@dataclass(frozen=True)
class Setting:
    """All that a behaviour is made from."""

    model: Model
    head: Head
    options: BehaviourOptions
    material: Corpus
    aligner: Aligner
    seed: int
    notes: Notes


class Behaviour(ABC):
    """A kind of head, on some material. It holds no weights."""

    head_class: Any
    embedded: int
    """How many tokens the loaded model has an embedding for."""
    _has_gold = False
    labels: Sequence[str] = ()
    """Of a classifier's outputs, as the data spells them."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.aligner, self.notes = setting, setting.aligner, setting.notes
        self.items, self.config = (
            setting.material.test.examples,
            load_config(setting.model.checkpoint),
        )
        self.units: Sequence[Any] = ()

    @property
    def groups(self) -> list[int]:
        """For each unit, the number of its independent text."""
        return [self.setting.material.test.unit_of[unit.item] for unit in self.units]

    def load(self) -> Any:
        """The transformers model. Its head is never one that was drawn at random."""
        source = self.setting.model
        model = source.load_with_head(self.head_class)
        if absent := model.absent_weights:
            raise ProbingError(
                f"{source.name} is not {self.setting.head.title}: it lacks '{absent[0]}', which "
                "would be random. Give a checkpoint that was saved with its head, or name the one "
                "that it has with behaviour.head."
            )
        self.config = model.config  # An adapter brings its own number of labels.
        return model

    @abstractmethod
    def prepare(self) -> None:
        """Make the units, once the model is loaded."""

    def wrapped(self, model: Any) -> Any:
        """With whatever of its head lies outside it."""
        return model

    def collate(self, units: Sequence[Any]) -> Batch:
        return {"inputs": self.inputs([unit.ids for unit in units])}

    @abstractmethod
    def output(self, model: Any, batch: Batch, intact: Output | None) -> Output:
        """`intact` is the unedited model's, unless this is that."""

    def scores(self, units: Sequence[Any], output: Output) -> UnitCounts:
        """Against the labels."""
        return {}

    def changes(self, intact: Output, output: Output) -> UnitCounts:
        """Against the intact model."""
        nats = (intact.values - output.values).mul_(intact.probabilities).sum(dim=1).clamp(min=0)
        pairs = zip(intact.answers, output.answers, strict=True)
        return {
            "kl_bits": output.sums(nats / math.log(2)),
            "agreement": [sum(x == y for x, y in zip(a, b, strict=True)) for a, b in pairs],
        }

    def counts(self, units: Sequence[Any], intact: Output, output: Output) -> UnitCounts:
        """Both."""
        decisions: UnitCounts = {"decisions": list(map(len, output.answers))}
        return decisions | self.changes(intact, output) | self.scores(units, output)

    def log_odds(self, output: Output, label: int) -> Tensor:
        """[N], of one of a classifier's labels."""
        others = output.values.index_fill(
            1, torch.tensor(label, device=output.values.device), NEVER
        )
        return output.values[:, label] - others.logsumexp(dim=1)

    def expected_outputs(self, unit: Any) -> Sequence[Collection[int] | None]:
        """For each of a classifier's decisions, the outputs that the data asks for, if any."""
        return []

    @property
    def matches_labels_by_number(self) -> bool:
        """Whether nothing but their numbers ties the data's labels to the head's outputs."""
        is_numbered = bool(self.labels) and are_numbered(self.labels)
        return self._has_gold and is_numbered and self.setting.options.labels is None

    def confirm_labels(self, intact: Callable[[], Counts]) -> bool:
        """Tell whether the data's labels are the head's, and stop scoring them if they are not.

        Any property may be coded 0 and 1, as a head's outputs often are. So numbers that were not
        given for this head count only if the intact model clearly predicts them.
        """
        if not self.matches_labels_by_number or self.setting.material.origin.is_chosen:
            return self._has_gold
        self._has_gold = self._beats_a_constant_answer(intact())
        if self._has_gold:
            message = "the labels are numbers, and are taken for the head's, which predicts them. "
            self.notes.add("numbered_labels", message + "If not, set behaviour.use_labels=false.")
        else:
            self.leave_labels("they are numbers, which the intact model does not clearly predict")
        return self._has_gold

    def _beats_a_constant_answer(self, counts: Counts) -> bool:
        expected = (outputs for unit in self.units for outputs in self.expected_outputs(unit))
        frequencies = Counter(frozenset(outputs) for outputs in expected if outputs is not None)
        interval = intervals_of([ACCURACY], {"": counts})[""][ACCURACY.name]
        commonest = max(frequencies.values(), default=0)
        return interval is not None and interval[0] * frequencies.total() > commonest

    def text(self, unit: Any) -> str:
        return " | ".join(self.items[unit.item].typed_texts)

    def shown(self, unit: Any, place: int, answer: Any) -> str:
        """One decision, in words."""
        return str(answer)

    def differences(self, unit: Any, first: Sequence[Any], second: Sequence[Any]) -> list[str]:
        """For each of two models, a few of the decisions in which they differ."""
        places = [n for n, (a, b) in enumerate(zip(first, second, strict=True)) if a != b]
        places = places[:_CHANGES_SHOWN] or [0] * (len(first) == 1)
        return ["; ".join(self.shown(unit, n, of[n]) for n in places) for of in (first, second)]

    @cached_property
    def pad_id(self) -> int:
        return pad_id_of(self.config, self.aligner.tokenizer)

    def inputs(self, sequences: Sequence[PieceIds]) -> dict[str, Any]:
        require_embedded(sequences, self.embedded, self.aligner.tokenizer)
        inputs: dict[str, Any] = model_inputs(sequences, self.pad_id)
        if getattr(self.config.get_text_config(), "use_cache", False):
            inputs["use_cache"] = False
        return inputs

    def trial_output(self, model: Any, sequences: Sequence[PieceIds], device: Any) -> Tensor:
        """The first of the model's outputs, for the first input."""
        return model(**_sent(self.inputs(sequences), device))[0][0]

    def leave_labels(self, reason: str, advice: str = "") -> None:
        """An error if the user gave them for this head, and there is `advice` on mending them."""
        if advice and self.setting.material.origin.is_chosen:
            raise ProbingError(
                f"{reason[0].upper()}{reason[1:]}. {advice} To compare the outputs without the "
                "labels, set behaviour.use_labels=false."
            )
        self.notes.add("unused_labels", f"the labels are not used, since {reason}.")


class Runner:
    """Gives a behaviour's batches to a loaded model."""

    def __init__(
        self, behaviour: Behaviour, model: Any, device: torch.device, precision: str
    ) -> None:
        self.behaviour, self._device, self._precision = behaviour, device, precision
        self._transformer, self._model, self.encoded_pieces = model, behaviour.wrapped(model), 0
        short, long = self.trial_inputs()
        require_embedded([short], behaviour.embedded, behaviour.aligner.tokenizer)
        with trial(behaviour.setting.model.name):
            alone, beside = (
                behaviour.trial_output(model, of, device) for of in ([short], [short, long])
            )
        self._ignores_padding = (alone - beside[: len(alone)]).norm() <= 1e-3 * alone.norm()
        if behaviour.matches_labels_by_number and behaviour.setting.material.origin.is_chosen:
            self._check_label_order()

    def _check_label_order(self) -> None:
        """Run the intact model once, so that a wrong order stops the run before its real work."""
        behaviour, groups, decisions = self.behaviour, self.behaviour.groups, []
        if len(behaviour.labels) < 2:
            return
        for numbers in self.batches():
            units = [behaviour.units[number] for number in numbers]
            output = self.output(self.collate(units))
            for number, unit, answers in zip(numbers, units, output.answers, strict=True):
                for expected, answer in zip(behaviour.expected_outputs(unit), answers, strict=True):
                    if expected is not None:
                        predicted = answer if isinstance(answer, list) else [answer]
                        decisions.append(Decision(expected, predicted, groups[number]))
        check_label_order(decisions, behaviour.labels, "behaviour.labels")

    def trial_inputs(self) -> list[PieceIds]:
        """A short one and a longer one."""
        aligner = self.behaviour.aligner
        return [aligner.prefix + tuple(range(5, end)) + aligner.suffix for end in (8, 9)]

    def can_share(
        self, shared: SharedStates, switch: Callable[[Any], None], versions: Sequence[Any]
    ) -> bool:
        """A few architectures pass more from block to block than a block returns."""
        model, inputs = self._transformer, self.trial_inputs()

        def outputs() -> Iterator[tuple[Tensor, Path]]:
            for version in versions:
                switch(version)
                yield self.behaviour.trial_output(model, inputs, self._device), shared.path

        with trial(self.behaviour.setting.model.name):
            plain = list(outputs())
        shared.expect(path for _, path in plain)
        try:
            with trial(""):
                return all(
                    torch.allclose(a[0], b[0]) for a, b in zip(plain, outputs(), strict=True)
                )
        except ProbingError:
            return False
        finally:
            shared.expect(())

    def batches(self, done: Collection[int] = ()) -> Iterator[list[int]]:
        """The numbers of units of similar length."""
        units, batch = self.behaviour.units, list[int]()
        limit = _BATCH_PIECES_GPU if self._device.type == "cuda" else _BATCH_PIECES
        for number in sorted(set(range(len(units))) - set(done), key=lambda n: -units[n].pieces):
            if batch:
                longest = units[batch[0]].pieces
                least = 0.7 * longest if self._ignores_padding else longest
                if (len(batch) + 1) * longest > limit or units[number].pieces < least:
                    yield batch
                    batch = []
            batch.append(number)
        if batch:
            yield batch

    def collate(self, units: Sequence[Any]) -> Batch:
        self.encoded_pieces += sum(unit.pieces for unit in units)
        return _sent(self.behaviour.collate(units), self._device)

    @torch.no_grad()
    def output(self, batch: Batch, intact: Output | None = None) -> Output:
        with torch.autocast(self._device.type, torch.bfloat16, self._precision == "bf16"):
            found = self.behaviour.output(self._model, batch, intact)
        if not found.values.sum().isfinite():
            raise ProbingError(
                "The model returned NaN or infinite values. Try precision=32; if that fails too, "
                "the checkpoint's weights are broken."
            )
        return found


def _sent(batch: Any, device: torch.device) -> Any:
    if isinstance(batch, dict):
        return {key: _sent(part, device) for key, part in batch.items()}
    return batch.to(device) if isinstance(batch, Tensor) else batch
