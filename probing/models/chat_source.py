"""Choose the model whose chat template a run takes. Nothing here loads a tokenizer."""

from collections.abc import Sequence
from dataclasses import replace

from probing import fingerprints
from probing.models.checkpoint import Checkpoint
from probing.models.model import Model
from probing.models.weight_files import read_config

_TEMPLATE_FILE = "chat_template.jinja"
_SPECIAL_TOKENS_FILE = "special_tokens_map.json"


def first_chat_source(models: Sequence[Model]) -> Checkpoint | None:
    """Return the checkpoint that gives its template to the first of these models that has one."""
    sources = (model.chat_source or model.checkpoint for model in models)
    return next((source for source in sources if _template_text(source)), None)


def with_one_chat_template(base: Model, tuned: Sequence[Model]) -> list[Model]:
    """Return the base and the tuned models, all with the first tuned model's chat template.

    If that one has none, the next one's is taken, and the base's last. With a template each, a
    change of prompt would pass for a change of the weights.
    """
    source = first_chat_source([*tuned, base])
    return [replace(model, chat_source=source) for model in (base, *tuned)]


def chat_fingerprints(model: Model) -> dict[str, str]:
    """Name the model's chat template by its content, wherever the tokenizer keeps it.

    The template also decides which texts count as rendered, so it names runs that do not apply it.
    """
    source = first_chat_source([model])
    if source is None:
        return {}
    text = _template_text(source)
    file = source.tokenizer_folder / _SPECIAL_TOKENS_FILE
    config = (read_config(file) if file.is_file() else {}) | source.tokenizer_config
    variables = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token") and name in text
    }
    return {"chat": fingerprints.of_values([text, sorted(variables.items())])}


def _template_text(checkpoint: Checkpoint) -> str:
    """Return the source of a checkpoint's chat template, or "" if it has none."""
    file = checkpoint.tokenizer_folder / _TEMPLATE_FILE
    if file.is_file():
        return file.read_text(encoding="utf-8", errors="replace")
    return str(checkpoint.tokenizer_config.get("chat_template") or "")
