"""A tuned model keeps its history while its files are as they were saved, and is refused if not."""

import pytest

from probing.errors import ProbingError
from probing.models import lineage
from probing.models.model import find_model
from probing.terminal import Notes
from tests.models.test_unusual_adapters import train_adapter
from tests.models.test_whole_models import CAUSAL
from tests.support.models import save_tiny, tiny_tokenizer


@pytest.fixture
def tuned(tmp_path):
    folder = save_tiny(tmp_path / "tuned", "llama", CAUSAL)
    (folder / "own_code.py").touch()
    history = lineage.Lineage(
        **lineage.fingerprints_of(folder),
        base=lineage.Base("base", None, "weights"),
        data=lineage.TuningData("mnli", "MNLI", is_part=False, seed=0),
        **{"downstream": "mnli", "freeze": None, "truncate": None},
        **{"seed": 0, "run_id": "run", "metrics": {}},
    )
    lineage.write(folder, history)
    return folder


def read(path, **options):
    notes = Notes(silent=True)
    history = lineage.read(find_model(str(path), **options), notes)
    return history and history.downstream, [note.kind for note in notes.entries]


@pytest.mark.parametrize("options", [{}, {"dtype": "bfloat16"}, {"trust_remote_code": True}])
def test_the_way_of_loading_is_no_change(tuned, options):
    assert read(tuned, **options) == ("mnli", [])


@pytest.mark.parametrize("change", ["weights", "tokenizer"])
def test_changed_files_are_refused_until_the_history_is_deleted(tuned, change):
    if change == "weights":
        save_tiny(tuned, "llama", CAUSAL, seed=1)
    else:
        tiny_tokenizer(extra=["zyzzyva"]).save_pretrained(tuned)
    with pytest.raises(ProbingError, match=rf"its {change}.*probing\.json"):
        read(tuned)
    (tuned / lineage.FILE_NAME).unlink()
    assert read(tuned) == (None, [])


def test_a_model_built_on_a_tuned_one_has_no_history_and_a_caution(tuned):
    train_adapter(tuned, "adapter")
    assert read("adapter") == (None, ["maybe_trained_on"])
    assert read(tuned / "model.safetensors", base=str(tuned)) == (None, ["maybe_trained_on"])
