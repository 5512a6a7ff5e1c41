"""A model in memory is saved for the length of a run, or the cause of the failure is named."""

import pytest
import transformers

from probing import environment
from probing.errors import ProbingError
from probing.models.in_memory import saved_temporarily
from tests.support.models import tiny_tokenizer


def test_a_full_cache_disk_is_named_and_nothing_is_left_on_it(tiny_bert):
    resource = pytest.importorskip("resource")
    model, tokenizer = transformers.AutoModel.from_pretrained(tiny_bert), tiny_tokenizer()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The config fits and the weights do not, so the write fails inside safetensors.
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(ProbingError) as refusal, saved_temporarily(model, tokenizer):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "PROBING_CACHE" in str(refusal.value) and "os error" in str(refusal.value)
    assert not list(environment.cache_dir().iterdir())


def test_an_error_of_the_run_is_not_blamed_on_the_disk(tiny_bert):
    model = transformers.AutoModel.from_pretrained(tiny_bert)
    with pytest.raises(KeyError), saved_temporarily(model, tiny_tokenizer()) as folder:
        assert (folder / "model.safetensors").is_file()
        raise KeyError
    assert not folder.exists()
