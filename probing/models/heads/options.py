"""The keys `behaviour.*`, and which head a checkpoint was saved with.

Nothing here imports torch, so that a finished run is found quickly.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probing import fingerprints
from probing.errors import ProbingError, one_of
from probing.models.heads.labels import without_prefix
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

_HEAD_BY_CLASS_SUFFIX = {
    "ForSequenceClassification": "sequence",
    "ForTokenClassification": "token",
    "ForQuestionAnswering": "answer",
    "ForMaskedLM": "masked_lm",
    "ForPreTraining": "masked_lm",
    "ForCausalLM": "causal_lm",
    "LMHeadModel": "causal_lm",
}
_HEAD_BY_PEFT_TASK = {
    "SEQ_CLS": "sequence",
    "TOKEN_CLS": "token",
    "QUESTION_ANS": "answer",
    "CAUSAL_LM": "causal_lm",
}
_MASKED_LM_WEIGHTS = re.compile(r"cls\.predictions\.|vocab_transform\.|lm_head\.dense\.")
# sentence-transformers has recorded its pooler both as a mode and as one flag for each mode.
_POOLER_BY_MODE = {"cls": "cls", "lasttoken": "last"}
_POOLER_BY_FLAG = {"pooling_mode_cls_token": "cls", "pooling_mode_lasttoken": "last"}


@dataclass
class BehaviourOptions:
    """The keys `behaviour.*`, which say how the model's own output is read."""

    head: str = "auto"
    labels: list[str] | None = None
    """What the data calls each of a classifier's outputs, in the model's order."""
    use_labels: bool = True
    pooler: str = "auto"
    """How an embedding model turns its tokens into one vector."""

    def __post_init__(self) -> None:
        one_of("behaviour.head", self.head, ("auto", *HEADS))
        one_of("behaviour.pooler", self.pooler, ("auto", "mean", "cls", "last"))
        if self.labels is not None and not 2 <= len(set(self.labels)) == len(self.labels):
            raise ProbingError("behaviour.labels needs two or more labels, each once.")


@dataclass(frozen=True)
class Head:
    """What is known of a model's head before any weights are loaded. A run's record keeps it."""

    name: str
    """One of `HEADS`."""
    pooler: str | None = None
    weights: str | None = None
    """The fingerprint of a parser's head, which lies in a file of its own."""
    tags_upos: bool = False
    """Whether it is a tagger of universal parts of speech."""
    outputs: tuple[str, ...] | None = None
    """The names of a classifier's outputs, if each text needs a label to be scored against."""
    is_regression: bool = False

    @property
    def title(self) -> str:
        return HEADS[self.name]


def head_of(model: Model, options: BehaviourOptions) -> Head:
    """Describe the head that `behaviour.head` names, or else the one the model was saved with."""
    name = _saved_head(model) if options.head == "auto" else options.head
    if name == "parser":
        file = model.checkpoint.folder / PARSER_FILE
        if not file.is_file():
            raise ProbingError(
                f"{model.name} has no {PARSER_FILE}, so it is no parser. Leave out behaviour.head."
            )
        return Head(name, weights=fingerprints.of_file(file))
    if name == "embedding":
        return Head(name, _saved_pooler(model) if options.pooler == "auto" else options.pooler)

    config = model.checkpoint.config
    saved_outputs = [str(label) for label in dict(config.get("id2label") or {}).values()]
    outputs = options.labels or saved_outputs
    if name == "token":
        return Head(name, tags_upos={"NOUN", "VERB"} <= set(outputs))
    if name != "sequence":
        return Head(name)

    is_regression = config.get("problem_type") == "regression"
    is_multi_label = config.get("problem_type") == "multi_label_classification"
    is_scorer = len(outputs) == 1 and not is_regression
    if not options.use_labels or is_multi_label or is_scorer:
        return Head(name, is_regression=is_regression)
    return Head(name, outputs=tuple(map(without_prefix, outputs)), is_regression=is_regression)


def _saved_head(model: Model) -> str:
    """Tell the kind of head from the checkpoint's files. A model without one gives embeddings."""
    checkpoint = model.checkpoint
    class_names = checkpoint.config.get("architectures") or []
    for edit in model.edits:
        if isinstance(edit, Adapter):
            config = read_config(edit.folder / ADAPTER_CONFIG)
            if config.get("task_type") in _HEAD_BY_PEFT_TASK:
                return _HEAD_BY_PEFT_TASK[config["task_type"]]
            class_names = [(config.get("auto_mapping") or {}).get("base_model_class", "AutoModel")]
    if checkpoint.state_dict:  # Its config is the base's, and its head has no known class.
        return "embedding"
    if (checkpoint.folder / PARSER_FILE).is_file():
        return "parser"
    if not class_names and any(map(_MASKED_LM_WEIGHTS.match, checkpoint.weights.headers)):
        return "masked_lm"

    heads = [
        head
        for suffix, head in _HEAD_BY_CLASS_SUFFIX.items()
        if any(str(name).endswith(suffix) for name in class_names)
    ]
    if _is_multimodal_decoder(checkpoint.config, class_names):
        heads.append("causal_lm")
    if _pooling_file(model) or (checkpoint.folder / SENTENCE_CONFIG).is_file():
        # sentence-transformers keeps the class of the language model that it started from.
        heads = [head for head in heads if head not in LANGUAGE_MODELS]
    return heads[0] if heads else "embedding"


def _is_multimodal_decoder(config: Mapping[str, Any], class_names: Sequence[str]) -> bool:
    """Recognise Gemma 3 and LLaVA, whose class names end as T5's but which have no text encoder."""
    text_config = config.get("text_config")
    return (
        any(str(name).endswith("ForConditionalGeneration") for name in class_names)
        and isinstance(text_config, dict)
        and not (config.get("is_encoder_decoder") or text_config.get("is_encoder_decoder"))
    )


def _saved_pooler(model: Model) -> str:
    """Return the pooler that sentence-transformers recorded for the model, or else the mean."""
    file = _pooling_file(model)
    config = read_config(file) if file else {}
    mode = str(config.get("pooling_mode"))
    if mode in _POOLER_BY_MODE:
        return _POOLER_BY_MODE[mode]
    for flag, pooler in _POOLER_BY_FLAG.items():
        if config.get(flag):
            return pooler
    return "mean"


def _pooling_file(model: Model) -> Path | None:
    """Find the pooling config of sentence-transformers, in the model's folder or the one above."""
    for folder in (model.checkpoint.folder, model.checkpoint.folder.parent):
        if (folder / POOLING_CONFIG).is_file():
            return folder / POOLING_CONFIG
    return None
