"""Set up the frozen encoder of a run, and name it for the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from probing import fingerprints
from probing.encoder.architecture import Architecture
from probing.encoder.caching import FeatureRequest
from probing.encoder.checkpoint import Checkpoint
from probing.encoder.forward import FrozenEncoder, PieceIds
from probing.encoder.hardware import choose_device, choose_precision
from probing.encoder.loading import RandomWeights, load_encoder, weights_key


@dataclass(frozen=True)
class EncoderChoice:
    checkpoint: Checkpoint
    architecture: Architecture
    random: RandomWeights | None = None
    precision: str = "auto"
    accelerator: str = "auto"

    def build(self) -> FrozenEncoder:
        device = choose_device(self.accelerator)
        load = partial(load_encoder, self.checkpoint, self.random)
        return FrozenEncoder(load, device, choose_precision(self.precision, device))

    def request(self, sequences: Sequence[PieceIds], layers: Sequence[int]) -> FeatureRequest:
        precision = choose_precision(self.precision, choose_device(self.accelerator))
        key = fingerprints.of_values([weights_key(self.checkpoint, self.random), precision])[:24]
        random = f", random (seed {self.random.seed})" if self.random else ""
        name = f"{self.checkpoint.name}{random}, precision {precision}"
        return FeatureRequest(key, name, sequences, layers, self.architecture.width)
