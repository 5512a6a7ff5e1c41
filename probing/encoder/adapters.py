"""Apply a LoRA adapter to its base model."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import transformers
from torch import Tensor, nn
from transformers import PreTrainedModel

from probing.encoder.state_dicts import read_state_dict
from probing.errors import ProbingError

# An adapter's keys are paths inside the class that it was trained in.
_CLASS_OF_TASK = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}
_PREFIX = "base_model.model."
_SPARE_COPY = re.compile(r"\.(modules_to_save|original_module)(?=\.)")
_LABEL_LAYERS = (".classifier.weight", ".score.weight", ".out_proj.weight")


def load_adapted(
    name: str, files: Sequence[Path], load_base: Callable[..., Any], head_class: Any = None
) -> PreTrainedModel:
    """`load_base` takes the model class that the adapter was trained in.

    The head is dropped, unless its class is asked for.
    """
    try:
        import peft
    except ImportError as error:
        raise ProbingError(
            f"model.path={name} is an adapter, which needs peft: run `pip install peft`."
        ) from error

    config: Any = peft.PeftConfig.from_pretrained(str(files[0].parent))
    if config.peft_type != "LORA" or getattr(config, "alora_invocation_tokens", None):
        raise ProbingError(
            f"model.path={name} is not a plain LoRA adapter. If peft can merge it, "
            "save the merged model and give that."
        )
    saved = _without_spare_copies(read_state_dict(files))
    options: dict[str, Any] = {}
    if config.task_type in ("SEQ_CLS", "TOKEN_CLS"):
        heads = [len(tensor) for key, tensor in saved.items() if key.endswith(_LABEL_LAYERS)]
        options = {"num_labels": heads[0]} if heads else {}
    recorded_class = (config.auto_mapping or {}).get("base_model_class", "AutoModel")
    class_name = _CLASS_OF_TASK.get(config.task_type, recorded_class)
    model_class = getattr(transformers, class_name, transformers.AutoModel)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # peft only warns of the faults that we refuse below.
        config.base_model_name_or_path = None  # Or peft asks the hub about it.
        base: Any = load_base(model_class, **options)
        if rows := _saved_vocabulary(base, saved):
            base.resize_token_embeddings(rows, mean_resizing=False)
        replaced = {key.removeprefix(_PREFIX).replace(".base_layer.", ".") for key in saved}
        for key, weight in base.named_parameters(remove_duplicate=False):
            if key in replaced:  # A large base is in 16 bits, which would round the new values.
                weight.data = weight.data.float()
        model = peft.PeftModel(base, config)
        outcome: Any = peft.set_peft_model_state_dict(model, saved)
        unfilled = [key for key in outcome.missing_keys if ".lora_" in key]
        if unmatched := sorted([*outcome.unexpected_keys, *unfilled]):
            raise ProbingError(
                f"model.path={name}: {len(unmatched)} adapter tensors do not match the "
                f"base model, such as '{unmatched[0]}', so the adapter would not be applied. "
                "Check task_type in adapter_config.json, or name the right base with model.base=."
            )
    # Not merged: that would add the change of a tied output layer to the input embeddings.
    if head_class is None:
        return base.base_model
    if type(base) is not head_class._model_mapping.get(type(base.config), None):
        raise ProbingError(
            f"model.path={name} was trained in a {type(base).__name__}, which has another head. "
            "Leave out behaviour.head, or check task_type in adapter_config.json."
        )
    base.absent_weights = sorted(set(base.absent_weights) - replaced)
    return base


def merged_weights(module: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """As they would be with any adapter merged in, under the names that the base has for them."""
    module = getattr(module, "token_adapter", None) or module
    if hasattr(module, "base_layer"):
        module = deepcopy(module).float()
        module.merge()
        module = module.get_base_layer()
    elif isinstance(copies := getattr(module, "modules_to_save", None), nn.ModuleDict):
        (module,) = copies.values()
    yield from ((prefix + name, x) for name, x in module.named_parameters(recurse=False))
    for name, child in module.named_children():
        yield from merged_weights(child, f"{prefix}{name}.")


def _without_spare_copies(saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """peft writes a trained embedding table under three names, and reads one of them."""
    plain = {key: _SPARE_COPY.sub("", key) for key in saved}
    return {key: x for key, x in saved.items() if plain[key] == key or plain[key] not in saved}


def _saved_vocabulary(base: PreTrainedModel, saved: dict[str, Tensor]) -> int | None:
    """An adapter that was trained with added tokens carries the enlarged embedding table."""
    tables = (base.get_input_embeddings(), base.get_output_embeddings())
    names = [name for name, module in base.named_modules() if module in tables]
    endings = tuple(f".{name}{end}" for name in names for end in (".weight", ".base_layer.weight"))
    return next((len(tensor) for key, tensor in saved.items() if key.endswith(endings)), None)
