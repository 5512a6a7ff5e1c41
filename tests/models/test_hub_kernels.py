"""No model swaps its layers for kernels from the hub, as transformers would by default."""

import pytest
import transformers

from probing.analyses.finetune.base_model import BaseModel
from probing.models.model import RandomWeights, find_model
from tests.support.models import save_tiny


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_no_way_of_loading_a_model_asks_for_kernels(kind, tmp_path, monkeypatch):
    pytest.importorskip("kernels")
    head = transformers.AutoModelForSequenceClassification
    model = find_model(str(save_tiny(tmp_path / kind, kind, head)))
    requests = []
    monkeypatch.setattr(
        transformers.modeling_utils, "kernelize", lambda model, **_: requests.append(model)
    )
    for loaded in (
        model.load(),
        model.load_with_head(head),
        model.edited(RandomWeights()).load(),
        BaseModel(model.checkpoint).load(head, pad_id=0),
    ):
        assert not loaded.train().eval().use_kernels
    assert not requests
