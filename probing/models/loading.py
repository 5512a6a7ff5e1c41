"""Load an encoder's weights, and refuse a model that would be partly random or left out."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import torch
import transformers
from huggingface_hub import utils as hub_utils
from transformers import AutoModel, PreTrainedModel

from probing.errors import ProbingError, first_line
from probing.models.absent_weights import unreported, used_among
from probing.models.architecture import load_config, model_class_of
from probing.models.checkpoint import ADAPTER_CONFIG, Checkpoint
from probing.models.memory import keeping_saved_type
from probing.models.quantization import ask_for_dequantization
from probing.models.rotary import choose_frequencies_by_row
from probing.models.stack import text_stack, word_embeddings
from probing.models.state_dicts import StateDict, model_within, read_state_dict
from probing.models.unused_tensors import unused_within
from probing.models.weight_files import SavedTensor

_TYPE_NAMES = {torch.bfloat16: "BF16", torch.float16: "F16"}
_KEYS_SHOWN = 3


class _Missing(ProbingError):
    """The encoder would have random weights."""


def load_encoder(checkpoint: Checkpoint, load: Callable[[], PreTrainedModel]) -> PreTrainedModel:
    """The stack of blocks of what `load` gives, frozen."""
    with torch.random.fork_rng(devices=[]), loading(checkpoint):
        stack = text_stack(load())
    kind = checkpoint.config.get("model_type")
    if kind == "mra" and sys.modules[type(stack).__module__].mra_cuda_kernel is None:
        raise ProbingError(
            f"model.path={checkpoint.name} is an MRA model, whose attention gives zeros without "
            "its CUDA kernel. Run it on a GPU with the `kernels` package, or use another model."
        )
    if kind == "rwkv":
        stack.config.rescale_every = 0  # It would halve its states now and then, for float16.
    if kind in ("aimv2", "aimv2_text_model"):
        stack.set_attn_implementation("eager")  # SDPA drops its causal mask if none is padded.
    return stack.eval().requires_grad_(False)


@contextmanager
def loading(checkpoint: Checkpoint) -> Iterator[None]:
    """Turns whatever goes wrong into one message."""
    try:
        with quiet_transformers():
            yield
    except (ProbingError, MemoryError):
        raise
    except Exception as error:  # transformers and peft raise many unrelated types.
        advice = "Check that its files are whole and belong together."
        raise ProbingError(
            f"model.path={checkpoint.name} cannot be loaded ({first_line(error)}). "
            + ("Install what it needs." if isinstance(error, ImportError) else advice)
        ) from error
    checkpoint.weights.require_unchanged(checkpoint.name)


def load_pretrained(
    checkpoint: Checkpoint,
    model_class: Any = AutoModel,
    with_head: bool = False,
    to_train: bool = False,
    **options: Any,
) -> PreTrainedModel:
    """Each weight that the encoder uses must be in the files; `with_head`, the others too.

    Each tensor that the files hold for the encoder must be used. A model `to_train` is all float32,
    and uses its decoder as well.
    """
    config = options.pop("config", None) or load_config(checkpoint)
    config.update(options)
    ask_for_dequantization(config)
    if model_class is not AutoModel or to_train:
        return _load(checkpoint, model_class, config, with_head, to_train)
    try:
        return _load(checkpoint, model_class_of(config), config, with_head, to_train)
    except _Missing as error:
        # A few architectures name their tensors so that only the class that saved them finds all.
        saved_by = getattr(transformers, str((config.architectures or [""])[0]), None)
        if getattr(saved_by, "config_class", None) is not type(config):
            raise
        refusal = str(error)
    try:
        return _load(checkpoint, saved_by, config, with_head, to_train)
    except _Missing:
        raise _Missing(refusal) from None


def require_whole_head(name: str, model: Any) -> None:
    """Refuse a model whose head is to be used as it is, if the files hold more of it."""
    if model.unused_head_tensors:
        raise ProbingError(
            f"model.path={name}: the head of a {type(model).__name__} has no place for "
            f"{_listed(model.unused_head_tensors)}, so its outputs would not be the saved model's. "
            "Save the model with a head that transformers defines."
        )


def _load(
    checkpoint: Checkpoint, model_class: Any, config: Any, with_head: bool, to_train: bool
) -> PreTrainedModel:
    model, report, saved = _from_pretrained(checkpoint, model_class, config, to_train)
    not_loaded = [*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])]
    not_loaded += unreported(model)
    unexpected = sorted(report["unexpected_keys"])
    base = model.base_model
    stack = base if to_train and config.is_encoder_decoder else text_stack(base)

    missing = used_among(model, stack, not_loaded)
    if missing:
        raise _missing_error(
            checkpoint, missing, [key for key in saved if key in unexpected] or unexpected
        )
    skipped_blocks = _skipped_blocks(checkpoint, config)
    unused = unused_within(model, stack, unexpected, skipped_blocks)
    if unused:
        raise _unused_error(checkpoint, unused)

    # These two are of the head, which may not be needed. An adapter may yet bring absent weights.
    model.absent_weights = not_loaded
    model.unused_head_tensors = unused_within(model, model, unexpected, skipped_blocks)
    if with_head:
        if not_loaded:
            raise ProbingError(
                f"model.path={checkpoint.name} has no head of this task's shape "
                f"('{min(not_loaded)}' would be random). Give a model that was fine-tuned for it, "
                "or leave out eval_only."
            )
        require_whole_head(checkpoint.name, model)
    choose_frequencies_by_row(text_stack(base))
    return model.float() if to_train else model  # MXFP4 is dequantised to bf16.


def _from_pretrained(
    checkpoint: Checkpoint, model_class: Any, config: Any, to_train: bool
) -> tuple[Any, dict[str, Any], Mapping[str, SavedTensor]]:
    """Return the model, transformers' report on its keys, and the tensors that the files hold."""
    weights = checkpoint.weights
    saved, state = weights.headers, None
    is_pickled = weights.paths[0].suffix != ".safetensors"
    # Given the folder, transformers would apply an adapter that lies in it.
    is_beside_adapter = (checkpoint.folder / ADAPTER_CONFIG).is_file()
    if checkpoint.state_dict or weights.are_wrapped or is_pickled or is_beside_adapter:
        with torch.device("meta"):
            empty = _build(checkpoint, model_class, deepcopy(config))
        state = _own_tensors(checkpoint, empty)
        saved = {
            key: SavedTensor(_TYPE_NAMES.get(tensor.dtype, "F"), tuple(tensor.shape))
            for key, tensor in state.items()
        }
        model_class, config = type(empty), empty.config
    with nullcontext() if to_train else keeping_saved_type(saved):
        model, report = model_class.from_pretrained(
            checkpoint.folder if state is None else None,
            config=config,
            dtype=torch.float32,
            trust_remote_code=checkpoint.trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            use_kernels=False,  # Or train() and eval() fetch code from the hub on a GPU.
            **({"use_safetensors": True} if state is None else {"state_dict": state}),
        )
    return model, report, saved


def _skipped_blocks(checkpoint: Checkpoint, config: Any) -> int:
    """Count the saved blocks that `truncate` cuts off, or that only predict further tokens."""
    saved, kept = (
        getattr(part, "num_hidden_layers", 0) for part in (load_config(checkpoint), config)
    )
    truncated = 0 if saved == kept else saved - kept  # Some configs hold no number here.
    declared = checkpoint.config.get("text_config") or checkpoint.config
    return truncated + (declared.get("num_nextn_predict_layers") or 0)


def _missing_error(
    checkpoint: Checkpoint, missing: Sequence[str], unexpected: Sequence[str]
) -> _Missing:
    instead = f" The file has keys such as '{unexpected[0]}'." if unexpected else ""
    advice = "Save the transformers model itself with save_pretrained(), not a wrapper around it."
    if checkpoint.state_dict:
        advice = "Check that model.base is its base."
    return _Missing(
        f"model.path={checkpoint.name}: {len(missing)} of the encoder's tensors are missing or "
        f"have the wrong shape, such as '{missing[0]}', so they would be random.{instead} {advice}"
    )


def _unused_error(checkpoint: Checkpoint, unused: Sequence[str]) -> ProbingError:
    config, advice = "its config.json", "Correct the config, or save the model again."
    if checkpoint.state_dict:
        config, advice = "model.base", "Name the model that it was trained from."
    return ProbingError(
        f"model.path={checkpoint.name} holds tensors that the model of {config} has no place for: "
        f"{_listed(unused)}. Without them it would be another model. The files may have more "
        f"blocks, biases or scales than the config says. {advice}"
    )


def _listed(keys: Sequence[str]) -> str:
    shown = ", ".join(f"'{key}'" for key in keys[:_KEYS_SHOWN])
    return f"{shown} and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else shown


def initialise(checkpoint: Checkpoint, seed: int) -> PreTrainedModel:
    """Re-initialising a loaded model changes nothing in transformers, so this builds a new one."""
    config = load_config(checkpoint)
    torch.default_generator.manual_seed(seed)
    model: PreTrainedModel = _build(checkpoint, model_class_of(config), config)
    choose_frequencies_by_row(text_stack(model))
    return model


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its loading report lists dropped task heads as if they were faults; we check keys instead."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    hub_has_bars = not hub_utils.are_progress_bars_disabled()  # transformers switches these too.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
        if hub_has_bars == hub_utils.are_progress_bars_disabled():
            (hub_utils.enable_progress_bars if hub_has_bars else hub_utils.disable_progress_bars)()


def _build(checkpoint: Checkpoint, model_class: Any, config: Any) -> Any:
    if issubclass(model_class, PreTrainedModel):
        return model_class(config)
    trusts = checkpoint.trust_remote_code
    return model_class.from_config(config, dtype=torch.float32, trust_remote_code=trusts)


def _own_tensors(checkpoint: Checkpoint, empty: Any) -> StateDict:
    state = read_state_dict(checkpoint.weights.paths)
    if not checkpoint.state_dict:
        return state
    table = word_embeddings(text_stack(empty)).weight
    names = [
        next((key for key, x in of.named_parameters(remove_duplicate=False) if x is table), "")
        for of in (empty, empty.base_model)
    ]
    return model_within(checkpoint.name, state, list(filter(None, names)))
