"""The encoder that a run's settings ask for."""

from probing.encoder.architecture import describe
from probing.encoder.checkpoint import Checkpoint
from probing.encoder.frozen import EncoderChoice
from probing.encoder.loading import RandomWeights
from probing.settings import Control


def choose_encoder(
    checkpoint: Checkpoint, control: Control, precision: str, accelerator: str = "auto"
) -> EncoderChoice:
    is_random = control.name == "random_encoder"
    random = RandomWeights(control.seed, control.keep_embeddings) if is_random else None
    return EncoderChoice(checkpoint, describe(checkpoint), random, precision, accelerator)
