"""Language models, whose labels are the text itself."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
)

from probing.analyses.behaviour.behaviour import Behaviour, Output, Unit, UnitCounts
from probing.analyses.downstream.task import Batch, require_embedded
from probing.errors import ProbingError
from probing.models.alignment import Frame
from probing.models.architecture import describe
from probing.models.pooled import PieceIds

MASKED_SHARE = 0.15
_LONGEST_WINDOW = 1024  # Each piece costs a row as long as the vocabulary.


class _LanguageModel(Behaviour):
    """A unit's `gold` has the places whose output is read, and the pieces that are due there."""

    def prepare(self) -> None:
        aligner, units = self.aligner.reaching(_LONGEST_WINDOW), list[Unit]()
        texts = aligner.pieces([" ".join(example.typed_texts) for example in self.items])
        require_embedded(texts, self.embedded, aligner.tokenizer)  # Also those that get masked.
        for number, ids in enumerate(texts):
            frame = aligner.frame(ids)
            for start in range(0, len(ids), aligner.capacity):
                units.append(self._unit(number, ids[start : start + aligner.capacity], frame))
        self.units = [unit for unit in units if unit.gold[0]]
        long = sum(len(ids) > aligner.capacity for ids in texts)
        message = f"{long:,} texts have over {aligner.capacity} pieces, and are read in parts."
        self.notes.add("windowed_texts", message, long)
        short = len(texts) - len({unit.item for unit in self.units})
        self.notes.add("short_texts", f"{short:,} texts have no piece to predict.", short)
        if not self.units:
            raise ProbingError("No text has a piece to predict. Give longer texts.")

    @abstractmethod
    def _unit(self, item: int, ids: PieceIds, frame: Frame) -> Unit: ...

    def collate(self, units: Sequence[Unit]) -> Batch:
        rows = [row for row, unit in enumerate(units) for _ in unit.gold[0]]
        places = [place for unit in units for place in unit.gold[0]]
        sizes = [len(unit.gold[0]) for unit in units]
        return super().collate(units) | {"read": torch.tensor([rows, places]), "sizes": sizes}

    def output(self, model: Any, batch: Batch, intact: Output | None) -> Output:
        rows, places = batch["read"]

        def select(_: Any, args: Sequence[Any]) -> Any:
            """The output matrix costs as much as several blocks, so it gets just these rows."""
            return args[0][rows, places][None]

        with (model.get_output_embeddings() or torch.nn.Identity()).register_forward_pre_hook(
            select
        ):
            logits = model(**batch["inputs"]).logits
        is_selected = logits.shape[:2] != batch["inputs"]["input_ids"].shape
        logits = (logits[0] if is_selected else logits[rows, places]).float()
        best = logits.argmax(dim=1).cpu().split(batch["sizes"])
        return Output(logits.log_softmax(dim=1), [own.tolist() for own in best])

    def scores(self, units: Sequence[Unit], output: Output) -> UnitCounts:
        due = torch.tensor([piece for unit in units for piece in unit.gold[1]])
        nats = -output.values.gather(1, due[:, None].to(output.values.device))[:, 0]
        return {
            "targets": list(map(len, output.answers)),
            "bits": output.sums(nats / math.log(2)),
            "accuracy": output.sums(due == torch.from_numpy(np.concatenate(output.answers))),
        }

    def shown(self, unit: Unit, place: int, answer: int) -> str:
        due, given = (self.aligner.tokenizer.decode([x]) for x in (unit.gold[1][place], answer))
        return f"{given.strip()!r} for {due.strip()!r}"


class MaskedHead(_LanguageModel):
    """Every version of the model gets the same masks."""

    head_class = AutoModelForMaskedLM

    def load(self) -> Any:
        if self.aligner.tokenizer.mask_token_id is None:
            raise ProbingError(
                f"{self.setting.model.name} has no mask token, so it is no masked language model. "
                "Name its head with behaviour.head."
            )
        return super().load()

    def _unit(self, item: int, ids: PieceIds, frame: Frame) -> Unit:
        draws = np.random.default_rng([self.setting.seed, *ids])
        chosen = draws.permutation(len(ids))[: max(1, round(MASKED_SHARE * len(ids)))].tolist()
        (prefix, suffix), mask = frame, self.aligner.tokenizer.mask_token_id
        masked = tuple(mask if place in chosen else piece for place, piece in enumerate(ids))
        gold = [len(prefix) + x for x in sorted(chosen)], [ids[x] for x in sorted(chosen)]
        return Unit(item, prefix + masked + suffix, gold)


class CausalHead(_LanguageModel):
    """Each piece but an input's first is predicted."""

    head_class: Any = AutoModelForCausalLM

    def load(self) -> Any:
        if not describe(self.setting.model.checkpoint).left_context_only:
            raise ProbingError(
                f"{self.setting.model.name} attends both ways, so it would see the piece that it "
                "is to predict. Name another head with behaviour.head."
            )
        is_multimodal = type(self.config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if is_multimodal and type(self.config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            self.head_class = AutoModelForImageTextToText
        return super().load()

    def _unit(self, item: int, ids: PieceIds, frame: Frame) -> Unit:
        prefix, suffix = frame
        whole = prefix + ids + suffix
        return Unit(item, whole, (range(len(whole) - 1), whole[1:]))
