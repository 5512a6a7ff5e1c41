"""How token ids are padded and handed to a model that has a head."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from probing.errors import ProbingError, quoted
from probing.models.alignment import Aligner
from probing.models.batching import model_inputs
from probing.models.inputs import TokenIds


@dataclass
class InputFormat:
    """What a head must know of a model to make its inputs."""

    aligner: Aligner
    vocabulary_size: int
    """How many tokens the model has an embedding for."""
    pad_id: int
    disables_cache: bool = False
    """Whether to tell the model not to keep keys and values for generation."""
    length_advice: str = ""
    """Ends a note about inputs that are too long, if a setting can make them fit."""

    def padded(self, sequences: Sequence[TokenIds]) -> dict[str, Any]:
        """Return the model's keyword arguments for a batch of sequences."""
        self.require_embeddings(sequences)
        inputs: dict[str, Any] = dict(model_inputs(sequences, self.pad_id))
        if self.disables_cache:
            inputs["use_cache"] = False
        return inputs

    def require_embeddings(self, sequences: Iterable[TokenIds]) -> None:
        """Refuse a token that was added to the tokenizer and not to the model."""
        # A token of a pair's second segment is stored as its complement.
        largest = max((max(max(ids), ~min(ids)) for ids in sequences if ids), default=0)
        if largest >= self.vocabulary_size:
            token = self.aligner.tokenizer.convert_ids_to_tokens(largest)
            raise ProbingError(
                f"The tokenizer gives the token {quoted(token)} (number {largest:,}), but the "
                f"model has only {self.vocabulary_size:,} embeddings. Name the model's own "
                "tokenizer with model.tokenizer=, or save the model again after "
                "resize_token_embeddings()."
            )


def choose_pad_id(config: Any, tokenizer: Any) -> int:
    """Choose the token to pad with. The model's own comes first, then any that it can embed."""
    vocabulary_size = getattr(config.get_text_config(), "vocab_size", None) or len(tokenizer)
    for token in (_configured_pad_id(config), tokenizer.pad_token_id, tokenizer.eos_token_id):
        if token is not None and 0 <= token < vocabulary_size:
            return token
    return 0


def classifier_pad_id(config: Any, tokenizer: Any, sequences: Iterable[TokenIds]) -> int:
    """Choose padding under which a trained classifier answers as it does for each text alone.

    A decoder's classifier reads the last token that is not padding or, if its config names no
    padding, the very last one. Such a model must not be padded with a token that ends an input.
    """
    usual = choose_pad_id(config, tokenizer)
    if usual == _configured_pad_id(config):
        return usual
    last_tokens = {ids[-1] for ids in sequences}
    if usual not in last_tokens:
        return usual
    return next(token for token in count() if token not in last_tokens)


def _configured_pad_id(config: Any) -> int | None:
    return getattr(config.get_text_config(), "pad_token_id", None)
