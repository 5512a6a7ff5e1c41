"""The behaviour of each kind of head."""

from typing import Any

from probing.analyses.behaviour.behaviour import Behaviour, Setting
from probing.analyses.behaviour.language import CausalHead, MaskedHead
from probing.analyses.behaviour.structures import AnswerHead, ParserHead
from probing.analyses.behaviour.tagging import TokenHead
from probing.analyses.behaviour.texts import Embedding, SequenceHead
from probing.errors import Inapplicable, ProbingError
from probing.models.stack import text_stack, word_embeddings

_BEHAVIOURS: dict[str, type[Behaviour]] = {
    "sequence": SequenceHead,
    "token": TokenHead,
    "answer": AnswerHead,
    "parser": ParserHead,
    "masked_lm": MaskedHead,
    "causal_lm": CausalHead,
    "embedding": Embedding,
}


def load_behaviour(setting: Setting) -> tuple[Behaviour, Any]:
    """With its model, whose weights have not yet been given their type."""
    behaviour = _BEHAVIOURS[setting.head.name](setting)
    try:
        model = behaviour.load()
    except ProbingError as error:
        raise Inapplicable(error) from error
    table = word_embeddings(text_stack(model))
    behaviour.embedded = getattr(table, "num_embeddings", None) or len(table.weight)
    behaviour.prepare()
    return behaviour, model
