"""Merge a LoRA adapter into its base model."""

import warnings
from pathlib import Path
from typing import Any

import transformers
from safetensors.torch import load_file
from transformers import PreTrainedModel

from probing.encoder.checkpoint import ADAPTER_WEIGHTS, Checkpoint
from probing.encoder.loading import load_pretrained
from probing.errors import ProbingError

# An adapter's keys are paths inside the class that it was trained in.
_CLASS_OF_TASK = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}
_LABEL_LAYERS = (".classifier.weight", ".score.weight", ".out_proj.weight")


def load_merged(checkpoint: Checkpoint, adapter: Path) -> PreTrainedModel:
    try:
        import peft
    except ImportError as error:
        raise ProbingError(
            f"model.path={checkpoint.name} is an adapter, which needs peft: run `pip install peft`."
        ) from error

    config: Any = peft.PeftConfig.from_pretrained(str(adapter))
    if config.is_prompt_learning:
        raise ProbingError(
            f"model.path={checkpoint.name} is a prompt adapter, which cannot be merged into "
            "weights. Give a LoRA adapter or a whole model."
        )
    saved = load_file(adapter / ADAPTER_WEIGHTS)
    options = {}
    if config.task_type in ("SEQ_CLS", "TOKEN_CLS"):
        heads = [len(tensor) for key, tensor in saved.items() if key.endswith(_LABEL_LAYERS)]
        options = {"num_labels": heads[0]} if heads else {}
    recorded_class = (config.auto_mapping or {}).get("base_model_class", "AutoModel")
    class_name = _CLASS_OF_TASK.get(config.task_type, recorded_class)
    model_class = getattr(transformers, class_name, transformers.AutoModel)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # peft only warns of the faults that we refuse below.
        config.base_model_name_or_path = None  # Or peft asks the hub about it.
        model = peft.PeftModel(load_pretrained(checkpoint, model_class, **options), config)
        outcome: Any = peft.set_peft_model_state_dict(model, saved)
        unfilled = [key for key in outcome.missing_keys if ".lora_" in key]
        if unmatched := sorted([*outcome.unexpected_keys, *unfilled]):
            raise ProbingError(
                f"model.path={checkpoint.name}: {len(unmatched)} adapter tensors do not match the "
                f"base model, such as '{unmatched[0]}', so the adapter would not be applied. "
                "Check task_type in adapter_config.json, or name the right base with model.base=."
            )
        merged: PreTrainedModel = model.merge_and_unload().base_model
    return merged
