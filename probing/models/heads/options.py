"""The keys `behaviour.*`, and which head a checkpoint has. Nothing here imports torch."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probing import fingerprints
from probing.errors import ProbingError, one_of
from probing.models.heads.label_order import without_prefix
from probing.models.model import Adapter, Model
from probing.models.model_files import ADAPTER_CONFIG, POOLING_CONFIG, SENTENCE_CONFIG
from probing.models.weight_files import read_config

PARSER_FILE = "parser.safetensors"

HEADS = {
    "sequence": "a sequence classifier",
    "token": "a token classifier",
    "answer": "a question answerer",
    "parser": "a parser",
    "masked_lm": "a masked language model",
    "causal_lm": "a causal language model",
    "embedding": "an embedding model",
}
LANGUAGE_MODELS = ("masked_lm", "causal_lm")

_OF_CLASS = {
    "ForSequenceClassification": "sequence",
    "ForTokenClassification": "token",
    "ForQuestionAnswering": "answer",
    "ForMaskedLM": "masked_lm",
    "ForPreTraining": "masked_lm",
    "ForCausalLM": "causal_lm",
    "LMHeadModel": "causal_lm",
}
_OF_ADAPTER = {
    "SEQ_CLS": "sequence",
    "TOKEN_CLS": "token",
    "QUESTION_ANS": "answer",
    "CAUSAL_LM": "causal_lm",
}
_MASKED_LM_WEIGHTS = re.compile(r"cls\.predictions\.|vocab_transform\.|lm_head\.dense\.")
_POOLING = {"pooling_mode_cls_token": "cls", "pooling_mode_lasttoken": "last"}


@dataclass
class BehaviourOptions:
    """How the model's own output is read."""

    head: str = "auto"
    labels: list[str] | None = None
    """What the data calls each of a classifier's outputs, in the model's order."""
    use_labels: bool = True
    pooler: str = "auto"
    """Of an embedding model."""

    def __post_init__(self) -> None:
        one_of("behaviour.head", self.head, ("auto", *HEADS))
        one_of("behaviour.pooler", self.pooler, ("auto", "mean", "cls", "last"))
        if self.labels is not None and not 2 <= len(set(self.labels)) == len(self.labels):
            raise ProbingError("behaviour.labels needs two or more labels, each once.")


@dataclass(frozen=True)
class Head:
    """The one that a run reads."""

    name: str
    pooler: str | None = None
    weights: str | None = None
    """The fingerprint of a parser's, which lies in a file of its own."""
    tags_upos: bool = False
    outputs: tuple[str, ...] | None = None
    """The names of a classifier's outputs, if each text needs a label to be scored against."""
    is_regression: bool = False

    @property
    def title(self) -> str:
        return HEADS[self.name]


def head_of(model: Model, options: BehaviourOptions) -> Head:
    """The one that is named, or else the one that the model was saved with."""
    name = _saved_head(model) if options.head == "auto" else options.head
    if name == "parser":
        if not (file := model.checkpoint.folder / PARSER_FILE).is_file():
            raise ProbingError(f"{model.name} has no {PARSER_FILE}. Leave out behaviour.head.")
        return Head(name, weights=fingerprints.of_file(file))
    if name == "embedding":
        return Head(name, _saved_pooler(model) if options.pooler == "auto" else options.pooler)
    config = model.checkpoint.config
    outputs = options.labels or [str(x) for x in dict(config.get("id2label") or {}).values()]
    if name != "sequence":
        return Head(name, tags_upos=name == "token" and {"NOUN", "VERB"} <= set(outputs))
    is_regression = config.get("problem_type") == "regression"
    is_multi_label = config.get("problem_type") == "multi_label_classification"
    is_scorer = len(outputs) == 1 and not is_regression
    if not options.use_labels or is_multi_label or is_scorer:
        return Head(name, is_regression=is_regression)
    return Head(name, outputs=tuple(map(without_prefix, outputs)), is_regression=is_regression)


def _saved_head(model: Model) -> str:
    checkpoint = model.checkpoint
    classes = checkpoint.config.get("architectures") or []
    for adapter in (edit for edit in model.edits if isinstance(edit, Adapter)):
        config = read_config(adapter.folder / ADAPTER_CONFIG)
        if config.get("task_type") in _OF_ADAPTER:
            return _OF_ADAPTER[config["task_type"]]
        classes = [(config.get("auto_mapping") or {}).get("base_model_class", "AutoModel")]
    if checkpoint.state_dict:  # Its config is the base's, and its head has no known class.
        return "embedding"
    if (checkpoint.folder / PARSER_FILE).is_file():
        return "parser"
    if not classes and any(map(_MASKED_LM_WEIGHTS.match, checkpoint.weights.headers)):
        return "masked_lm"
    heads = [head for end, head in _OF_CLASS.items() for x in classes if str(x).endswith(end)]
    if _is_multimodal_decoder(checkpoint.config, classes):
        heads.append("causal_lm")
    # sentence-transformers keeps the class of the model that it started from.
    is_pooled = _pooling_file(model) or (checkpoint.folder / SENTENCE_CONFIG).is_file()
    return next((x for x in heads if not (is_pooled and x in LANGUAGE_MODELS)), "embedding")


def _is_multimodal_decoder(config: Mapping[str, Any], classes: Sequence[str]) -> bool:
    """Gemma 3 and LLaVA end their class names as T5 does, but have no encoder for text."""
    text_config = config.get("text_config")
    return (
        any(str(name).endswith("ForConditionalGeneration") for name in classes)
        and isinstance(text_config, dict)
        and not (config.get("is_encoder_decoder") or text_config.get("is_encoder_decoder"))
    )


def _saved_pooler(model: Model) -> str:
    """As sentence-transformers records it."""
    config = read_config(file) if (file := _pooling_file(model)) else {}
    named = {"cls": "cls", "lasttoken": "last"}.get(str(config.get("pooling_mode")))
    return named or next((x for key, x in _POOLING.items() if config.get(key)), "mean")


def _pooling_file(model: Model) -> Path | None:
    folder = model.checkpoint.folder
    return next(filter(Path.is_file, (x / POOLING_CONFIG for x in (folder, folder.parent))), None)
