"""Kept, moved and lost under cross-validation, on an encoder and a decoder."""

import numpy as np
import pytest
import torch
import transformers
from scipy.linalg import orthogonal_procrustes
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probing
from probing.data.options import DataOptions
from probing.data.probe_corpus import load_corpus
from probing.data.task import Columns, Task
from probing.terminal import Notes
from tests.support.models import save_tiny, save_tuned, tiny_tokenizer
from tests.support.vectors import write_table

FOLDS = {
    "data.folds": 5,
    "task.columns.group": "pair",
    "head": "ridge",
    "head.alpha": 1.0,
    "precision": "32",
}
LAST_NORM = {"bert": "encoder.layer.1.output.LayerNorm", "gpt2": "ln_f"}


def write_rows(rows, telling_words):
    """Texts of eight words in groups of two. So many of the words depend on the class."""
    draws = np.random.default_rng(0)
    words = sorted(word for word in tiny_tokenizer().vocab if word.isalpha() and len(word) > 2)
    labels = np.arange(rows) // 2 % 4
    texts = []
    for label in labels:
        telling = draws.choice(words[2 * label : 2 * label + 2], telling_words)
        texts.append(" ".join([*telling, *draws.choice(words[8:], 8 - telling_words)]))
    write_table("rows.csv", text=texts, label=labels, pair=np.arange(rows) // 2)
    return texts, labels


def save_with_scaled_top(folder, base, kind, scales):
    """Multiply each coordinate of the top layer by its scale."""
    model = transformers.AutoModel.from_pretrained(base)
    for parameter in model.get_submodule(LAST_NORM[kind]).parameters():
        parameter.data *= scales
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)


@pytest.mark.slow
@pytest.mark.parametrize("kind", LAST_NORM)
def test_a_rotation_is_moved_and_an_erasure_is_lost(kind):
    write_rows(400, telling_words=5)
    base = save_tiny("base", kind)
    coordinates = torch.arange(32)
    save_with_scaled_top("turned", base, kind, (-1) ** coordinates)  # Half turns in eight planes.
    save_with_scaled_top("erased", base, kind, coordinates < 1)
    settings = FOLDS | {"transfer.models": ["turned", "erased"]}
    record = probing.run_probe(base, data="rows.csv", settings=settings).record
    cases = [entry["case"] for entry in record["transfer"]]
    assert cases == ["kept", "kept", "moved", "kept", "kept", "lost"]
    assert {entry["targets"] for entry in record["transfer"]} == {400}


@pytest.mark.parametrize("kind", LAST_NORM)
def test_each_attempt_matches_scikit_learn_on_the_same_folds(kind):
    # With few rows and a weak signal, a probe or a map that saw its test rows scores higher.
    texts, labels = write_rows(120, telling_words=2)
    base = save_tiny("base", kind)
    tuned = save_tuned(base, "tuned", size=0.02)
    settings = FOLDS | {"transfer.models": tuned}
    record = probing.run_probe(base, data="rows.csv", settings=settings).record

    task = Task(columns=Columns(group="pair"))
    corpus = load_corpus(task, DataOptions(train="rows.csv", folds=5), Notes(silent=True))
    tested = [np.isin(corpus.test.sentence_of, fold.test) for fold in corpus.folds]
    assert all((is_tested[::2] == is_tested[1::2]).all() for is_tested in tested)

    def ridge(vectors, rows):
        pipeline = make_pipeline(StandardScaler(), RidgeClassifier(1.0))
        return pipeline.fit(vectors[rows], labels[rows])

    home_layers, other_layers = (mean_vectors(model, texts) for model in (base, tuned))
    right_at_chosen_layers = dict.fromkeys(("as_is", "mapped", "refitted"), 0)
    for entry, home, other in zip(record["transfer"], home_layers, other_layers, strict=True):
        right = dict.fromkeys(right_at_chosen_layers, 0)
        for test, fold in zip(tested, record["folds"], strict=True):
            home_mean, other_mean = home[~test].mean(axis=0), other[~test].mean(axis=0)
            turn, _ = orthogonal_procrustes(other[~test] - other_mean, home[~test] - home_mean)
            probe = ridge(home, ~test)
            predictions = {
                "as_is": probe.predict(other[test]),
                "mapped": probe.predict((other[test] - other_mean) @ turn + home_mean),
                "refitted": ridge(other, ~test).predict(other[test]),
            }
            for name, predicted in predictions.items():
                right[name] += (predicted == labels[test]).sum()
                if fold["layer"] == entry["layer"]:
                    right_at_chosen_layers[name] += (predicted == labels[test]).sum()
        for name, attempt in entry["attempts"].items():
            assert attempt["metrics"]["accuracy"] == pytest.approx(right[name] / 120), name
        majority = record["baselines"]["majority"]["metrics"]["test"]
        assert entry["majority"]["accuracy"] == majority["accuracy"]

    (chosen,) = (entry for entry in record["transfer"] if entry["is_best_on_dev"])
    for name, attempt in chosen["at_layers_of_folds"]["attempts"].items():
        assert attempt["metrics"]["accuracy"] == pytest.approx(right_at_chosen_layers[name] / 120)


def mean_vectors(folder, texts):
    """The mean activation of each text's words [L, N, D], straight from transformers."""
    model = transformers.AutoModel.from_pretrained(folder).eval()
    with torch.no_grad():
        ids = tiny_tokenizer()(texts, return_tensors="pt").input_ids
        layers = model(ids, output_hidden_states=True).hidden_states
    return torch.stack(layers)[:, :, 1:-1].double().mean(dim=2).numpy()
