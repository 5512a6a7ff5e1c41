"""Load a trained model together with the task head that reads it."""

from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
)

from probing.errors import Inapplicable, ProbingError
from probing.models.alignment import Aligner
from probing.models.architecture import describe, load_config
from probing.models.heads.answerer import Answerer
from probing.models.heads.classifier import Classifier, MultiLabelClassifier, Regressor
from probing.models.heads.embedding import Embedder
from probing.models.heads.head import TaskHead
from probing.models.heads.inputs import InputFormat, choose_pad_id
from probing.models.heads.labels import output_names
from probing.models.heads.language import CausalLanguageHead, MaskedLanguageHead
from probing.models.heads.options import Head
from probing.models.heads.parser import Parser
from probing.models.heads.tagger import Tagger
from probing.models.model import Model
from probing.models.stack import count_embeddings, text_stack

_MODEL_CLASSES = {
    "sequence": AutoModelForSequenceClassification,
    "token": AutoModelForTokenClassification,
    "answer": AutoModelForQuestionAnswering,
    "masked_lm": AutoModelForMaskedLM,
    "causal_lm": AutoModelForCausalLM,
}
_LONGEST_QUESTION_INPUT = 384  # As in fine-tuning on SQuAD.


def load_trained(
    model: Model, kind: Head, aligner: Aligner, labels: list[str] | None, seed: int
) -> tuple[TaskHead[Any], Any]:
    """Return the task head and the transformers model, whose weights are still as they were saved.

    `labels` is the value of `behaviour.labels`, and `seed` draws a masked language model's masks.
    """
    try:
        transformer = _load_transformer(model, kind, aligner)
    except ProbingError as error:
        raise Inapplicable(error) from error

    config = transformer.config  # An adapter may have changed the labels and added tokens.
    inputs = InputFormat(
        aligner.reaching(_LONGEST_QUESTION_INPUT) if kind.name == "answer" else aligner,
        vocabulary_size=count_embeddings(text_stack(transformer)),
        pad_id=choose_pad_id(config, aligner.tokenizer),
        disables_cache=getattr(config.get_text_config(), "use_cache", False),
    )
    head: TaskHead[Any]
    if kind.name == "sequence":
        head = _sequence_head(inputs, config, output_names(config, labels, "behaviour.labels"))
    elif kind.name == "token":
        head = Tagger(inputs, output_names(config, labels, "behaviour.labels"))
    elif kind.name == "answer":
        head = Answerer(inputs)
    elif kind.name == "parser":
        head = Parser.from_checkpoint(inputs, model.checkpoint.folder)
    elif kind.name == "masked_lm":
        head = MaskedLanguageHead(inputs, seed)
    elif kind.name == "causal_lm":
        head = CausalLanguageHead(inputs)
    else:
        head = Embedder(inputs, str(kind.pooler))
    return head, transformer


def _sequence_head(inputs: InputFormat, config: Any, outputs: list[str]) -> TaskHead[Any]:
    """Choose between one label, a set of labels and a number, as the model's config says."""
    problem_type = getattr(config, "problem_type", None)
    if problem_type == "multi_label_classification":
        return MultiLabelClassifier(inputs, outputs)
    if problem_type == "regression" or len(outputs) == 1:
        return Regressor(inputs, outputs, is_regression=problem_type == "regression")
    return Classifier(inputs, outputs)


def _load_transformer(model: Model, kind: Head, aligner: Aligner) -> Any:
    """Load the model with its saved head, and refuse one whose head would be drawn at random."""
    if kind.name not in _MODEL_CLASSES:
        return model.load_stack()
    model_class: Any = _MODEL_CLASSES[kind.name]
    if kind.name == "masked_lm" and aligner.tokenizer.mask_token_id is None:
        raise ProbingError(
            f"{model.name} has no mask token, so it is no masked language model. "
            "Name its head with behaviour.head."
        )
    if kind.name == "causal_lm":
        if not describe(model.checkpoint).left_context_only:
            raise ProbingError(
                f"{model.name} attends both ways, so it would see the token that it is to predict. "
                "Name another head with behaviour.head."
            )
        config_class = type(load_config(model.checkpoint))
        is_multimodal = config_class in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if is_multimodal and config_class not in MODEL_FOR_CAUSAL_LM_MAPPING:
            model_class = AutoModelForImageTextToText

    transformer = model.load_with_head(model_class)
    if transformer.absent_weights:
        raise ProbingError(
            f"{model.name} is not {kind.title}: it lacks '{transformer.absent_weights[0]}', which "
            "would be random. Give a checkpoint that was saved with its head, or name the one "
            "that it has with behaviour.head."
        )
    return transformer
