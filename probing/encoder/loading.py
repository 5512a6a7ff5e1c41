"""Load an encoder's weights, and refuse any that would be silently random."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import torch
import transformers
from huggingface_hub import utils as hub_utils
from transformers import AutoModel, PreTrainedModel

from probing.encoder.absent_weights import unreported, used_among
from probing.encoder.architecture import load_config, model_class_of
from probing.encoder.checkpoint import Checkpoint
from probing.encoder.memory import keeping_saved_type
from probing.encoder.stack import block_lists, text_stack, word_embeddings
from probing.encoder.state_dicts import StateDict, model_within, read_state_dict
from probing.encoder.weight_files import SavedTensor
from probing.errors import ProbingError, first_line

_TYPE_NAMES = {torch.bfloat16: "BF16", torch.float16: "F16"}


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

    A model `to_train` is all float32, and uses its decoder as well.
    """
    config = options.pop("config", None) or load_config(checkpoint)
    config.update(options)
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


def _load(
    checkpoint: Checkpoint, model_class: Any, config: Any, with_head: bool, to_train: bool
) -> PreTrainedModel:
    weights = checkpoint.weights
    saved, state = weights.headers, None
    if checkpoint.state_dict or weights.are_wrapped or weights.paths[0].suffix != ".safetensors":
        with torch.device("meta"):
            empty = _build(checkpoint, model_class, deepcopy(config))
        state = _own_tensors(checkpoint, empty)
        saved = {k: SavedTensor(_TYPE_NAMES.get(x.dtype, "F"), x.numel()) for k, x in state.items()}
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
    not_loaded = [*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])]
    not_loaded += unreported(model)
    unexpected = sorted(report["unexpected_keys"])
    base = model.base_model
    stack = base if to_train and config.is_encoder_decoder else text_stack(base)
    if missing := used_among(model, stack, not_loaded):
        own = next((key for key in saved if key in unexpected), None)
        found = f" The file has keys such as '{own or unexpected[0]}'." if unexpected else ""
        advice = (
            "Save the transformers model itself with save_pretrained(), not a wrapper around it."
        )
        raise _Missing(
            f"model.path={checkpoint.name}: {len(missing)} of the encoder's tensors are missing or "
            f"have the wrong shape, such as '{missing[0]}', so they would be random.{found} "
            + ("Check that model.base is its base." if checkpoint.state_dict else advice)
        )
    if checkpoint.state_dict and not to_train:
        _refuse_spare_blocks(checkpoint, stack, unexpected)
    if with_head and not_loaded:
        raise ProbingError(
            f"model.path={checkpoint.name} has no head of this task's shape ('{min(not_loaded)}' "
            "would be random). Give a model that was fine-tuned for it, or leave out eval_only."
        )
    model.absent_weights = not_loaded  # Of the head. An adapter may yet bring them.
    return model


def initialise(checkpoint: Checkpoint, seed: int) -> PreTrainedModel:
    """Re-initialising a loaded model changes nothing in transformers, so this builds a new one."""
    config = load_config(checkpoint)
    torch.default_generator.manual_seed(seed)
    return _build(checkpoint, model_class_of(config), config)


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


def _refuse_spare_blocks(checkpoint: Checkpoint, stack: Any, unexpected: Sequence[str]) -> None:
    """A state dict brings no config, so a shallower base would load a part of it."""
    for name in block_lists(stack)[:1]:
        depth = len(stack.get_submodule(name))
        if spare := [key for key in unexpected if f".{name}.{depth}." in f".{key}"]:
            raise ProbingError(
                f"model.path={checkpoint.name} has more blocks than the {depth} of model.base, "
                f"such as '{spare[0]}'. Name the model that it was trained from."
            )
