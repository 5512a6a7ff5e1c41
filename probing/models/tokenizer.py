"""Load the tokenizer that a model was trained with."""

import re
from typing import Any

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

from probing.errors import ProbingError, first_line
from probing.models.checkpoint import Checkpoint
from probing.models.loading import quiet_transformers
from probing.terminal import Notes

_SHARE_WITH_CAPITALS = 0.01  # An uncased vocabulary has next to none; a cased one about a quarter.
_SENTINEL = re.compile(r"<extra_id_\d+>")  # T5's masks.
# tokenizer_config.json's names for settings of tokenizer.json. transformers lets them win.
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def load_tokenizer(checkpoint: Checkpoint, notes: Notes, **options: Any) -> Any:
    """`options` are those of `from_pretrained`."""
    file = checkpoint.tokenizer_folder / "tokenizer.json"

    def load(**more: Any) -> Any:
        trusts = checkpoint.trust_remote_code
        return AutoTokenizer.from_pretrained(
            file.parent, trust_remote_code=trusts, **options, **more
        )

    try:
        with quiet_transformers():
            tokenizer = load()
            if tokenizer.is_fast and file.is_file():
                _follow_file(tokenizer, Tokenizer.from_file(str(file)), checkpoint, notes)
            elif "do_lower_case" not in checkpoint.tokenizer_config and _loses_capitals(tokenizer):
                tokenizer = load(do_lower_case=False)
                notes.add(
                    "tokenizer_case",
                    f"the tokenizer of {checkpoint.name} does not say whether it lower-cases. Its "
                    "vocabulary has capitals, so they are kept; do_lower_case in "
                    "tokenizer_config.json settles it.",
                )
    except ProbingError:
        raise
    except Exception as error:  # transformers and tokenizers raise many unrelated types.
        advice = "Install what it needs, or name" if isinstance(error, ImportError) else "Name"
        raise ProbingError(
            f"The tokenizer of {checkpoint.name} cannot be loaded ({first_line(error)}). "
            f"{advice} another with model.tokenizer=HUB_ID_OR_FOLDER."
        ) from error
    if checkpoint.lowers_text:
        _lower_first(tokenizer, checkpoint)
    return tokenizer


def markers_of(tokenizer: Any) -> dict[str, int]:
    """Tokens that were added for texts to hold, such as `[E1]`, as against `[SEP]` or `<pad>`."""
    roles = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
    with_role = {getattr(tokenizer, f"{role}_token_id", None) for role in roles}
    with_role.update(set(tokenizer("")["input_ids"]))
    return {
        token.content: piece
        for piece, token in tokenizer.added_tokens_decoder.items()
        if piece not in with_role and not _SENTINEL.fullmatch(token.content)
    }


def _follow_file(tokenizer: Any, own: Any, checkpoint: Checkpoint, notes: Notes) -> None:
    """A tokenizer class takes only the vocabulary from tokenizer.json, and assumes the rest."""
    built, config = tokenizer.backend_tokenizer, checkpoint.tokenizer_config
    settings: list[tuple[Any, str, str]] = []
    if isinstance(own.normalizer, normalizers.BertNormalizer):
        settings += [(own.normalizer, key, name) for key, name in _BERT_SETTINGS.items()]
    if isinstance(own.pre_tokenizer, pre_tokenizers.ByteLevel):
        settings += [(own.pre_tokenizer, "add_prefix_space", "add_prefix_space")]
    for part, key, name in settings:
        if isinstance(value := config.get(key), bool) and value != getattr(part, name):
            setattr(part, name, value)
            message = f"the tokenizer files of {checkpoint.name} disagree, and {key}={value} of "
            notes.add("tokenizer_settings", message + "tokenizer_config.json is used.")
    if isinstance(own.model, models.BPE):
        own.model.dropout = None
    known = {token.content for token in own.get_added_tokens_decoder().values()}
    added = sorted(built.get_added_tokens_decoder().items())
    own.add_tokens([token for _, token in added if token.content not in known])
    own.post_processor = built.post_processor
    own.encode_special_tokens = built.encode_special_tokens
    own.no_padding()
    own.no_truncation()
    tokenizer._tokenizer = own


def _loses_capitals(tokenizer: Any) -> bool:
    if not getattr(tokenizer, "do_lower_case", False):
        return False
    words = [piece for piece in tokenizer.get_vocab() if piece.isalpha()]
    return sum(word != word.lower() for word in words) > _SHARE_WITH_CAPITALS * len(words)


def _lower_first(tokenizer: Any, checkpoint: Checkpoint) -> None:
    if not tokenizer.is_fast:
        raise ProbingError(
            f"{checkpoint.name} lower-cases its texts, which its slow tokenizer cannot. Lower-case "
            "your own, and set do_lower_case to false in sentence_bert_config.json."
        )
    backend = tokenizer.backend_tokenizer
    steps = [normalizers.Lowercase(), backend.normalizer]
    backend.normalizer = normalizers.Sequence([step for step in steps if step is not None])
