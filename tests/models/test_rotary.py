"""A text's vectors do not depend on its batch, where rotary frequencies depend on the length."""

import copy

import pytest
import torch
import transformers

from probing.analyses.finetune.base_model import BaseModel
from probing.errors import ProbingError
from probing.models.batching import model_inputs
from probing.models.model import RandomWeights, find_model
from probing.models.rotary import choose_frequencies_by_row
from probing.models.site import residual_sites
from tests.models.test_checkpoints import assert_same
from tests.models.test_vectors import direct
from tests.support.models import CONFIGS, choose, save_tiny, tiny_tokenizer

CLASSIFIER = transformers.AutoModelForSequenceClassification
LIMIT = 20
TEXTS = [tuple(range(5, 5 + length)) for length in (LIMIT + 3, LIMIT + 1, LIMIT, LIMIT - 2)]


@pytest.fixture(scope="module", params=["phi3", "phimoe"])
def longrope(request, tmp_path_factory):
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1.0] * 8,
        "long_factor": [2.0**power for power in range(8)],
        "original_max_position_embeddings": LIMIT,
    }
    if request.param == "phimoe":
        rope |= {"short_mscale": 1.0, "long_mscale": 1.5}
    folder, tokenizer = tmp_path_factory.mktemp("longrope"), tiny_tokenizer()
    config = transformers.AutoConfig.for_model(
        request.param,
        **CONFIGS["llama"],
        **{"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "num_key_value_heads": 2},
        vocab_size=len(tokenizer),
        initializer_range=0.2,
        original_max_position_embeddings=LIMIT,
        rope_parameters=rope,
    )
    torch.manual_seed(0)
    for part in (tokenizer, CLASSIFIER.from_config(config)):
        part.save_pretrained(folder)
    return folder


def test_longrope_gives_each_text_the_vectors_that_it_has_alone(longrope):
    plain = transformers.AutoModel.from_pretrained(longrope)
    alone = torch.cat([direct(plain, text)[2] for text in TEXTS])
    encoder = choose(longrope).build()
    assert [batch.indices for batch in encoder.read(TEXTS, residual_sites([2]))] == [[0, 1, 2, 3]]
    for twin in (encoder, copy.deepcopy(encoder)):
        assert_same(twin.read_all(TEXTS, residual_sites([2]))[0], alone)
    inputs = model_inputs(TEXTS)
    uncorrected = plain(**inputs).last_hidden_state[inputs["attention_mask"].bool()]
    assert not torch.allclose(uncorrected, alone, atol=0.01)


def test_so_do_heads_fine_tuning_and_the_random_control(longrope):
    plain = CLASSIFIER.from_pretrained(longrope)
    alone = torch.cat([plain(torch.tensor([text])).logits for text in TEXTS])
    model = find_model(str(longrope))
    for loaded in (
        model.load_with_head(CLASSIFIER),
        BaseModel(model.checkpoint).load(CLASSIFIER, 0),
    ):
        assert_same(loaded(**model_inputs(TEXTS)).logits, alone)
    control = choose(longrope, RandomWeights()).build()
    assert_same(
        control.read_all(TEXTS, residual_sites([2]))[0],
        torch.cat([control.read_all([text], residual_sites([2]))[0] for text in TEXTS]),
    )


def test_a_models_own_code_is_refused_a_batch_of_short_and_long_texts(longrope):
    model = transformers.AutoModel.from_pretrained(longrope)
    model.__class__ = type("OwnCode", (type(model),), {})
    choose_frequencies_by_row(model)
    for same_side in (TEXTS[:2], TEXTS[2:]):
        model(**model_inputs(same_side))
    with pytest.raises(ProbingError, match=f"model.max_length={LIMIT}"):
        model(**model_inputs(TEXTS))


def test_no_input_is_long_enough_for_dynamic_scaling(tmp_path):
    rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}
    choice = choose(
        save_tiny(tmp_path, "llama", max_position_embeddings=LIMIT, rope_parameters=rope)
    )
    assert choice.aligner(None).max_length == LIMIT
    with pytest.raises(ProbingError, match=r"model\.max_length"):
        choice.aligner(LIMIT + 1)
    plain = transformers.AutoModel.from_pretrained(tmp_path)
    alone = torch.cat([direct(plain, text)[2] for text in TEXTS[2:]])
    assert_same(choice.build().read_all(TEXTS[2:], residual_sites([2]))[0], alone)
