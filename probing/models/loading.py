"""Load a model's weights, and refuse one that would be partly random or would drop weights."""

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
from probing.models.absent_weights import find_unreported, find_used
from probing.models.architecture import load_config, model_class_of
from probing.models.checkpoint import Checkpoint
from probing.models.memory import keeping_saved_type
from probing.models.model_files import ADAPTER_CONFIG
from probing.models.quantization import ask_for_dequantization
from probing.models.rotary import choose_frequencies_by_row
from probing.models.stack import text_stack, word_embeddings
from probing.models.state_dicts import StateDict, model_within, read_state_dict
from probing.models.unused_tensors import find_unused
from probing.models.weight_files import SavedTensor

_TYPE_NAMES = {torch.bfloat16: "BF16", torch.float16: "F16"}
_KEYS_SHOWN = 3


class _MissingWeights(ProbingError):
    """The encoder would have random weights."""


def load_encoder(checkpoint: Checkpoint, load: Callable[[], PreTrainedModel]) -> PreTrainedModel:
    """Call `load`, and return its model's stack of blocks, frozen and in eval mode."""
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
    """Turn any failure to load the checkpoint into one message, and refuse changed files."""
    try:
        with quiet_transformers():
            yield
    except (ProbingError, MemoryError):
        raise
    except Exception as error:  # transformers and peft raise many unrelated types.
        advice = "Check that its files are whole and belong together."
        if isinstance(error, ImportError):
            advice = "Install what it needs."
        raise ProbingError(
            f"model.path={checkpoint.name} cannot be loaded ({first_line(error)}). {advice}"
        ) from error
    checkpoint.weights.require_unchanged(checkpoint.name)


def load_pretrained(
    checkpoint: Checkpoint,
    model_class: Any = AutoModel,
    with_head: bool = False,
    to_train: bool = False,
    **options: Any,
) -> PreTrainedModel:
    """Load a checkpoint into a model class, with `options` as changes to its config.

    Each weight that the encoder uses must be in the files, and with `with_head` the others too.
    Each tensor that the files hold for the encoder must be used. A model `to_train` is all float32,
    and uses its decoder as well.
    """
    config = options.pop("config", None) or load_config(checkpoint)
    config.update(options)
    ask_for_dequantization(config)
    if model_class is not AutoModel or to_train:
        return _load_and_check(checkpoint, model_class, config, with_head, to_train)
    try:
        return _load_and_check(checkpoint, model_class_of(config), config, with_head, to_train)
    except _MissingWeights as error:
        # A few architectures name their tensors so that only the class that saved them finds all.
        saved_by = getattr(transformers, str((config.architectures or [""])[0]), None)
        if getattr(saved_by, "config_class", None) is not type(config):
            raise
        refusal = str(error)
    try:
        return _load_and_check(checkpoint, saved_by, config, with_head, to_train)
    except _MissingWeights:
        raise _MissingWeights(refusal) from None


def require_whole_head(name: str, model: Any) -> None:
    """Refuse a model whose head is to be used as it is, if the files hold more of it."""
    if model.unused_head_tensors:
        raise ProbingError(
            f"model.path={name}: the head of a {type(model).__name__} has no place for "
            f"{_listed(model.unused_head_tensors)}, so its outputs would not be the saved model's. "
            "Save the model with a head that transformers defines."
        )


def _load_and_check(
    checkpoint: Checkpoint, model_class: Any, config: Any, with_head: bool, to_train: bool
) -> PreTrainedModel:
    """Load the checkpoint into this class, and refuse missing or unused tensors."""
    model, report, saved = _from_pretrained(checkpoint, model_class, config, to_train)
    not_loaded = [*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])]
    not_loaded += find_unreported(model)
    unexpected = sorted(report["unexpected_keys"])
    base = model.base_model
    stack = base if to_train and config.is_encoder_decoder else text_stack(base)

    missing = find_used(model, stack, not_loaded)
    if missing:
        raise _missing_error(
            checkpoint, missing, [key for key in saved if key in unexpected] or unexpected
        )
    skipped_blocks = _skipped_blocks(checkpoint, config)
    unused = find_unused(model, stack, unexpected, skipped_blocks)
    if unused:
        raise _unused_error(checkpoint, unused)

    # What remains concerns the head, which may not be needed, or which an adapter may yet bring.
    model.absent_weights = not_loaded
    model.unused_head_tensors = find_unused(model, model, unexpected, skipped_blocks)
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
    saved = weights.headers
    state = None
    is_pickled = weights.paths[0].suffix != ".safetensors"
    # Given the folder, transformers would apply an adapter that lies in it.
    is_beside_adapter = (checkpoint.folder / ADAPTER_CONFIG).is_file()
    if checkpoint.state_dict or weights.are_wrapped or is_pickled or is_beside_adapter:
        with torch.device("meta"):
            empty = _build_model(checkpoint, model_class, deepcopy(config))
        state = _read_model_tensors(checkpoint, empty)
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
) -> _MissingWeights:
    """Return the error for encoder weights that the files do not supply."""
    instead = f" The file has keys such as '{unexpected[0]}'." if unexpected else ""
    advice = "Save the transformers model itself with save_pretrained(), not a wrapper around it."
    if checkpoint.state_dict:
        advice = "Check that model.base is its base."
    return _MissingWeights(
        f"model.path={checkpoint.name}: {len(missing)} of the encoder's tensors are missing or "
        f"have the wrong shape, such as '{missing[0]}', so they would be random.{instead} {advice}"
    )


def _unused_error(checkpoint: Checkpoint, unused: Sequence[str]) -> ProbingError:
    """Return the error for saved tensors that the encoder has no place for."""
    config, advice = "its config.json", "Correct the config, or save the model again."
    if checkpoint.state_dict:
        config, advice = "model.base", "Name the model that it was trained from."
    return ProbingError(
        f"model.path={checkpoint.name} holds tensors that the model of {config} has no place for: "
        f"{_listed(unused)}. Without them it would be another model. The files may have more "
        f"blocks, biases or scales than the config says. {advice}"
    )


def _listed(keys: Sequence[str]) -> str:
    """Return the first few tensor names, and how many more there are."""
    shown = ", ".join(f"'{key}'" for key in keys[:_KEYS_SHOWN])
    return f"{shown} and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else shown


def initialise(checkpoint: Checkpoint, seed: int) -> PreTrainedModel:
    """Return the checkpoint's architecture with random weights.

    Re-initialising a loaded model changes nothing in transformers, so this builds a new one.
    """
    config = load_config(checkpoint)
    torch.default_generator.manual_seed(seed)
    model: PreTrainedModel = _build_model(checkpoint, model_class_of(config), config)
    choose_frequencies_by_row(text_stack(model))
    return model


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence the warnings and progress bars of transformers inside the block.

    Its loading report lists dropped task heads as if they were faults. We check the keys instead.
    """
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    has_bars = logging.is_progress_bar_enabled()
    hub_has_bars = not hub_utils.are_progress_bars_disabled()  # transformers switches these too.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
        if hub_has_bars and hub_utils.are_progress_bars_disabled():
            hub_utils.enable_progress_bars()
        elif not hub_has_bars and not hub_utils.are_progress_bars_disabled():
            hub_utils.disable_progress_bars()


def _build_model(checkpoint: Checkpoint, model_class: Any, config: Any) -> Any:
    """Return a model with random weights, from either a concrete class or an Auto class."""
    if issubclass(model_class, PreTrainedModel):
        return model_class(config)
    trusts = checkpoint.trust_remote_code
    return model_class.from_config(config, dtype=torch.float32, trust_remote_code=trusts)


def _read_model_tensors(checkpoint: Checkpoint, empty_model: Any) -> StateDict:
    """Read the saved tensors. From a training script's state dict, take only the model's."""
    state = read_state_dict(checkpoint.weights.paths)
    if not checkpoint.state_dict:
        return state
    embeddings = word_embeddings(text_stack(empty_model)).weight
    embedding_names = []
    for module in (empty_model, empty_model.base_model):
        parameters = module.named_parameters(remove_duplicate=False)
        embedding_names += [name for name, weight in parameters if weight is embeddings][:1]
    return model_within(checkpoint.name, state, embedding_names)
