"""Find a model's files and name them by content, without loading the model."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from probing import fingerprints
from probing.errors import ProbingError
from probing.models.quantization import require_whole_scales, unreadable_method
from probing.models.weight_files import (
    ADAPTER_WEIGHTS,
    INDEX,
    MODEL_WEIGHTS,
    HashedFiles,
    advice_for,
    read_config,
    weight_files,
)

ADAPTER_CONFIG = "adapter_config.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
_SLOW_VOCABULARIES = ("sentencepiece.model", "prophetnet.tokenizer", "vocab-src.json", "source.spm")
_TOKENIZER_FILES = (
    *_VOCABULARIES,
    "merges.txt",
    _TOKENIZER_CONFIG,
    "special_tokens_map.json",
    "added_tokens.json",
    *_SLOW_VOCABULARIES,
    *("bpe.codes", "dict.txt", "emoji.json", "target.spm", "vocab-tgt.json"),
)
_CHAT_TEMPLATE = "chat_template.jinja"
_WITHOUT_VOCABULARY = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")
_MODULES, SENTENCE_CONFIG = "modules.json", "sentence_bert_config.json"
POOLING_CONFIG = "1_Pooling/config.json"
_SAFETENSORS = (
    *(MODEL_WEIGHTS[0], MODEL_WEIGHTS[0] + INDEX, ADAPTER_WEIGHTS[0]),
    *("model-*.safetensors", "model.safetensors-*.safetensors"),
)
_PICKLES = (MODEL_WEIGHTS[1], MODEL_WEIGHTS[1] + INDEX, ADAPTER_WEIGHTS[1], "pytorch_model-*.bin")
_WEIGHT_SUFFIXES = (".ckpt", ".pt", ".pth", ".bin", ".safetensors")
# These say where and by what a config was saved, not what the model computes.
_INCIDENTAL_KEYS = ("_name_or_path", "transformers_version", "base_model_name_or_path")

MISLEADING_STATES = frozenset(
    {
        "clip_text_model",
        "dory",
        "falcon_mamba",
        "mamba",
        "reformer",
        "rwkv",
        "sam3_lite_text_text_model",
        "tipsv2_text_model",
    }
)
"""Architectures whose `hidden_states` are not their layers. Features and runs that were made from
those must not pass for right ones, so these have a mark in their fingerprint."""


@dataclass(frozen=True)
class Checkpoint:
    """Weights and a tokenizer on this disk. `name` is what the user called them, for messages."""

    name: str
    folder: Path
    tokenizer_folder: Path
    trust_remote_code: bool = False
    hub_commit: str | None = None
    state_dict: Path | None = None
    """A file of weights that take the place of the folder's."""

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_config(self.folder / "config.json")

    @cached_property
    def weights(self) -> HashedFiles:
        if self.state_dict:
            return HashedFiles([self.state_dict])
        named = self.config.get("transformers_weights")
        names = [str(named).removesuffix(INDEX)] if named else MODEL_WEIGHTS
        return HashedFiles(weight_files(self.folder, names))

    def determinants(self) -> list[object]:
        """The fingerprint of its architecture, then those of its weights' files."""
        code = sorted(self.folder.glob("*.py")) if self.trust_remote_code else []
        architecture = [essentials(self.config), *map(fingerprints.of_file, code)]
        architecture += ["blocks"] * (str(self.config.get("model_type")) in MISLEADING_STATES)
        unwrapped = ["unwrapped"] * self.weights.are_wrapped
        return [fingerprints.of_values(architecture), *self.weights.digests, *unwrapped]

    @cached_property
    def tokenizer_config(self) -> dict[str, Any]:
        return _optional_config(self.tokenizer_folder / _TOKENIZER_CONFIG)

    @cached_property
    def lowers_text(self) -> bool:
        """sentence-transformers can lower-case a text before a cased tokenizer sees it."""
        lowers = _optional_config(self.tokenizer_folder / SENTENCE_CONFIG).get("do_lower_case")
        return bool(lowers) and not self.tokenizer_config.get("do_lower_case")

    @cached_property
    def chat_fingerprint(self) -> str:
        """Of a chat template in a file of its own. It names only the runs that use it."""
        file = self.tokenizer_folder / _CHAT_TEMPLATE
        return fingerprints.of_file(file) if file.is_file() else ""

    @cached_property
    def tokenizer_fingerprint(self) -> str:
        files = (self.tokenizer_folder / name for name in _TOKENIZER_FILES)
        digests = [fingerprints.of_file(file) for file in files if file.is_file()]
        return fingerprints.of_values(digests + ["lower"] * self.lowers_text)


def find_checkpoint(
    path: str,
    revision: str | None = None,
    tokenizer: str | None = None,
    base: str | None = None,
    trust_remote_code: bool = False,
) -> tuple[Checkpoint, Path | None]:
    """The checkpoint and, if `path` is an adapter of it, that adapter's folder."""
    find = partial(_folder, with_code=trust_remote_code)
    adapter = state_dict = commit = None
    if path and (file := Path(path).expanduser()).is_file():
        if not base:
            raise ProbingError(
                f"model.path: {path} is a file. If save_pretrained() wrote it, give the folder "
                "that holds it. If it is a state dict or a Lightning checkpoint, name the model "
                "that it was trained from: model.base=HUB_ID_OR_FOLDER."
            )
        state_dict, folder = file.absolute(), find("model.base", base, with_weights=False)
    else:
        folder = find("model.path", path, revision)
        commit = next(
            (x.name for x in (folder, folder.parent) if x.parent.name == "snapshots"), None
        )
        if (folder / ADAPTER_CONFIG).is_file():
            weight_files(adapter := folder, ADAPTER_WEIGHTS)
            folder = find("model.base", base) if base else _base_of(adapter, trust_remote_code)
    if not (folder / "config.json").is_file():
        raise ProbingError(f"model.path={path}: {folder} has no config.json. {advice_for(folder)}")
    if tokenizer:
        candidates = [_folder("model.tokenizer", tokenizer, with_weights=False)]
    else:
        candidates = [adapter, folder] if adapter else [folder]
    with_tokenizer = next(filter(_has_tokenizer, candidates), None)
    checkpoint = Checkpoint(
        path, folder, with_tokenizer or folder, trust_remote_code, commit, state_dict
    )
    checkpoint.weights.require_unchanged(path)  # Finds them, or says why not.
    _require_readable(checkpoint, adapter)
    if not with_tokenizer:
        # transformers would build an empty tokenizer here, and every word would be unknown.
        raise ProbingError(
            f"{tokenizer or path} has no tokenizer files. "
            "Name the tokenizer that the model was trained with: model.tokenizer=HUB_ID_OR_FOLDER."
        )
    return checkpoint, adapter


def holds_model(path: Path) -> bool:
    """Whether it is the folder of a model or an adapter, or a file of weights."""
    is_saved = any((path / name).is_file() for name in ("config.json", ADAPTER_CONFIG))
    return is_saved or (path.is_file() and path.suffix in _WEIGHT_SUFFIXES)


def lacks_tokenizer(folder: Path) -> bool:
    """Whether it is a folder without one."""
    return folder.is_dir() and not _has_tokenizer(_transformer_in(folder))


def holds_full_model(folder: Path) -> bool:
    """Whether it has the config and the weights of a whole model."""
    names = [name + ending for name in MODEL_WEIGHTS for ending in ("", INDEX)]
    return (folder / "config.json").is_file() and any((folder / name).is_file() for name in names)


def has_lost_its_base(adapter: Path) -> bool:
    """Whether the base that it names cannot be used here.

    An adapter that was trained elsewhere names an absent folder, and QLoRA may name a 4-bit model.
    """
    config = read_config(adapter / ADAPTER_CONFIG)
    named = str(config.get("base_model_name_or_path") or "")
    if not named or (_is_a_path(named) and not Path(named).expanduser().exists()):
        return True
    try:
        base = _folder("model.base", named, config.get("revision"), with_weights=False)
    except ProbingError:  # Finding the model will name the cause.
        return False
    return unreadable_method(_optional_config(base / "config.json")) is not None


def essentials(config: dict[str, Any]) -> dict[str, Any]:
    """The keys that say what a model computes."""
    return {key: value for key, value in config.items() if key not in _INCIDENTAL_KEYS}


def _require_readable(checkpoint: Checkpoint, adapter: Path | None) -> None:
    """Refuse weights that would load as another model than the one that was saved."""
    name, folder = checkpoint.name, checkpoint.folder
    method = unreadable_method(checkpoint.config)
    if method and (adapter or checkpoint.state_dict):
        raise ProbingError(
            f"model.path={name} has the base {folder}, which is quantised ({method}) and cannot be "
            "read. Name the 16-bit version of that base: model.base=HUB_ID_OR_FOLDER."
        )
    if method:
        raise ProbingError(
            f"model.path={name} is quantised ({method}, by its quantization_config), and cannot be "
            "read. Give its 16-bit version, or dequantise it and save the result."
        )
    require_whole_scales(name, checkpoint.config, checkpoint.weights.headers)
    if adapter and adapter != folder and (folder / ADAPTER_CONFIG).is_file():
        raise ProbingError(
            f"model.path={name} has the base {folder}, which holds an adapter of its own. "
            "Merge or remove that one, or name another base with model.base=."
        )


def _base_of(adapter: Path, with_code: bool) -> Path:
    config = read_config(adapter / ADAPTER_CONFIG)
    try:
        named = config.get("base_model_name_or_path") or ""
        return _folder("the adapter's base model", named, config.get("revision"), with_code)
    except ProbingError as error:
        raise ProbingError(f"{error} To name the base yourself, set model.base=.") from error


def _folder(
    key: str,
    path: str,
    revision: str | None = None,
    with_code: bool = False,
    with_weights: bool = True,
) -> Path:
    local = Path(path).expanduser()
    if not path:
        raise ProbingError(f"{key} is empty. Give a hub id or a folder.")
    if local.is_dir():
        return _transformer_in(local.resolve())
    if local.exists():
        raise ProbingError(f"{key}: {path} is a file. Give the folder that holds it.")
    is_a_files_name = local.suffix in _WEIGHT_SUFFIXES
    if _is_a_path(path) or (is_a_files_name and local.parent.is_dir()):
        raise ProbingError(f"{key}: there is no folder or file {path}. Check the path.")

    from probing.models import hub

    wanted = partial(_patterns, with_code=with_code, with_weights=with_weights)
    is_whole = _has_weights if with_weights else _has_tokenizer
    snapshot = hub.fetch(key, path, revision, wanted, lambda x: is_whole(_transformer_in(x)))
    return _transformer_in(snapshot)


def _is_a_path(name: str) -> bool:
    return name.startswith((".", "/", "~")) or name.count("/") > 1


def _patterns(files: Sequence[str], with_code: bool, with_weights: bool) -> list[str]:
    """Of the files to download. Pickled weights come only if there are no others."""
    patterns = ["config.json", ADAPTER_CONFIG, *_TOKENIZER_FILES, _CHAT_TEMPLATE]
    patterns += ["*.py"] * with_code
    if not files:
        return patterns + list(_SAFETENSORS) * with_weights
    is_nested = not {"config.json", ADAPTER_CONFIG} & set(files) and _MODULES in files
    names = {Path(file).name for file in files} if is_nested else set(files)
    if with_weights:
        patterns += _SAFETENSORS if names & set(_SAFETENSORS) else _PICKLES
    patterns += [SENTENCE_CONFIG, POOLING_CONFIG]
    return [_MODULES, *(f"0_*/{pattern}" for pattern in patterns)] if is_nested else patterns


def _transformer_in(folder: Path) -> Path:
    """Older sentence-transformers folders keep it in a subfolder."""
    if not (folder / ADAPTER_CONFIG).is_file():
        with suppress(OSError, ValueError, LookupError, TypeError):
            inner = folder / json.loads((folder / _MODULES).read_bytes())[0]["path"]
            if (inner / "config.json").is_file():
                return inner
    return folder


def _has_weights(folder: Path) -> bool:
    try:
        weight_files(folder, (*MODEL_WEIGHTS, *ADAPTER_WEIGHTS))
    except ProbingError:
        return False
    return True


def _has_tokenizer(folder: Path) -> bool:
    if any((folder / name).is_file() for name in (*_VOCABULARIES, *_SLOW_VOCABULARIES)):
        return True
    return (
        _optional_config(folder / _TOKENIZER_CONFIG).get("tokenizer_class") in _WITHOUT_VOCABULARY
    )


def _optional_config(path: Path) -> dict[str, Any]:
    return read_config(path) if path.is_file() else {}
