"""Save a model that is in memory, since a run is named by its model's files and loads them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy, deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from probing import environment
from probing.errors import ProbingError, first_line
from probing.models.loading import quiet_transformers


@contextmanager
def saved_temporarily(model: Any, tokenizer: Any) -> Iterator[Path]:
    """Yield a folder in the cache that holds both, and remove it afterwards."""
    cache = environment.cache_dir()
    twin = copy(model)  # It shares the weights. Saving writes to the config.
    twin.config = deepcopy(model.config)
    with ExitStack() as cleanup:
        try:
            cache.mkdir(parents=True, exist_ok=True)
            folder = cleanup.enter_context(TemporaryDirectory(prefix="model-", dir=cache))
            with quiet_transformers():
                twin.save_pretrained(folder)
                tokenizer.save_pretrained(folder)
        except Exception as error:  # Neither safetensors nor tokenizers raises an OSError.
            size = sum(weight.nbytes for weight in model.parameters())
            raise ProbingError(
                f"The model in memory could not be saved in {cache} ({first_line(error)}). "
                f"A run needs {size / 1e6:,.0f} MB there for a copy of it. If the disk is full or "
                "read-only, free some space or point PROBING_CACHE at another folder."
            ) from error
        yield Path(folder)
