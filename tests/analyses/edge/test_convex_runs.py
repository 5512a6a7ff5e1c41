"""Whole runs of the convex heads, on given vectors."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as oracle
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probing
from tests.support.reading import read_jsonl
from tests.support.vectors import given, planted, splits

SPLIT = {"task.columns.split": "part"}


def run(vectors, labels, settings=(), **columns):
    return probing.run_probe(
        None, "custom", settings=given(vectors, labels, **columns) | dict(settings)
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_run_gives_the_scripts_scores_and_direction(classes):
    (vectors, labels), part = planted(classes=classes), splits(240)
    result = run(vectors, labels, SPLIT, part=part)
    record, x, train, test = (
        result.record,
        vectors[1].astype(float),
        part == "train",
        part == "test",
    )
    assert record["best_layer"] == 1
    fitted = LogisticRegression(C=record["convex"]["penalty"], tol=1e-10, max_iter=5000)
    script = make_pipeline(StandardScaler(), fitted).fit(x[train], labels[train])
    gold, shares, said = labels[test], script.predict_proba(x[test]), script.predict(x[test])
    expected = {
        "accuracy": oracle.accuracy_score(gold, said),
        "balanced_accuracy": oracle.balanced_accuracy_score(gold, said),
        "mcc": oracle.matthews_corrcoef(gold, said),
        "auroc": oracle.roc_auc_score(
            gold, shares[:, 1] if classes == 2 else shares, multi_class="ovr"
        ),
    }
    assert {key: record["metrics"]["test"][key] for key in expected} == pytest.approx(expected)
    weights, bias = result.direction()
    assert x @ weights.T + bias == pytest.approx(script.decision_function(x), abs=1e-3)
    assert result.direction(0).layer == 0


def test_numbers_are_predicted_in_their_own_units():
    (vectors, _), part = planted(), splits(240)
    x, train, test = vectors[2].astype(float), part == "train", part == "test"
    y = 1000 + 5 * x[:, 4] + np.random.default_rng(1).normal(size=240) * x[:, 4].std()
    result = run(vectors, y, SPLIT | {"head": "ridge", "task.objective": "regression"}, part=part)
    script = make_pipeline(StandardScaler(), Ridge(result.record["convex"]["penalty"]))
    said = script.fit(x[train], y[train]).predict(x[test])
    expected = {
        "r2": oracle.r2_score(y[test], said),
        "pearson": stats.pearsonr(y[test], said)[0],
        "spearman": stats.spearmanr(y[test], said)[0],
    }
    assert {k: result.record["metrics"]["test"][k] for k in expected} == pytest.approx(expected)
    lines = read_jsonl(result.folder / "predictions.test.jsonl")
    assert [line["targets"][0]["preds"]["value"] for line in lines] == pytest.approx(said)
    weights, bias = result.direction()
    assert x[test] @ weights + bias == pytest.approx(said)


def test_the_mean_differences_shift_is_that_difference():
    (vectors, labels), part = planted(), splits(240)
    found = run(vectors, labels, SPLIT | {"head": "mean_difference"}, part=part).direction()
    low, high = (vectors[1, (part == "train") & (labels == k)].mean(axis=0) for k in (0, 1))
    assert (found.layer, found.labels) == (1, ["1"])
    assert found.shift == pytest.approx(high - low, abs=1e-3)


@pytest.mark.parametrize("head", ["logistic", "ridge", "mean_difference"])
@pytest.mark.slow
def test_permuting_the_test_labels_changes_no_choice(head):
    (vectors, labels), part, found = planted(width=6, layers=2), splits(240), []
    for order in (np.arange(60), np.random.default_rng(0).permutation(60)):
        labels[180:] = labels[180:][order]
        result = run(vectors, labels, SPLIT | {"head": head, "head.neurons": 3}, part=part)
        choices = [result.record["best_layer"], [x["convex"] for x in result.record["layers"]]]
        found.append(
            (choices, result.direction().weights.tolist(), result.record["metrics"]["test"])
        )
    assert found[0][:2] == found[1][:2] and found[0][2]["auroc"] > found[1][2]["auroc"] + 0.2


def test_the_top_neurons_are_the_planted_ones_and_the_curves_meet():
    record = run(*planted(rows=800), {"head.neurons": 2}).record
    curves = {point["size"]: point for point in record["neurons"]["curves"]}
    assert sorted(record["convex"]["neurons"]) == [0, 1]
    assert curves[2]["top"] > 0.85 > 0.65 > curves[2]["bottom"]
    assert curves[12]["top"] == curves[12]["bottom"] == pytest.approx(curves[12]["random"])


@pytest.mark.slow
def test_folds_keep_twins_of_pure_noise_at_chance():
    draws = np.random.default_rng(0)
    vectors = (
        np.repeat(draws.normal(size=(2, 100, 128)), 2, axis=1)
        + draws.normal(size=(2, 200, 128)) / 20
    )
    pair, folds = np.arange(200) // 2, {"data.folds": 5, "head": "ridge"}
    leaking = run(vectors, pair % 2, folds).record
    result = run(vectors, pair % 2, folds | {"task.columns.group": "pair"}, pair=pair)
    low, high = result.record["intervals"]["test"]["auroc"]
    assert low < 0.5 < high < leaking["metrics"]["test"]["auroc"]
    assert "at_baseline" in [note["kind"] for note in result.record["notes"]]
    lines = read_jsonl(result.folder / "predictions.test.jsonl")
    fold = [line["targets"][0]["preds"]["fold"] for line in lines]
    assert fold[::2] == fold[1::2] and len(result.record["folds"]) == len(set(fold)) == 5


def test_a_code_is_shorter_than_the_uniform_one_only_where_the_label_is_held():
    record = run(*planted(rows=800), {"mdl": "coarse"}).record
    compression = [layer["mdl"]["compression"] for layer in record["layers"]]
    assert compression[1] > 1.5 and max(compression[0], compression[2]) < 1.02


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("rows", "239.*rows.csv.*240"),
        ("nan", "layer 1 .*NaN.*row 8"),
        ({"head.C": 0}, "head.C=0"),
        ({"head.neurons": 13}, "head.neurons=13.* 12 "),
        ({"task.metric": "r2"}, "task.metric=r2"),
    ],
    ids=str,
)
def test_bad_input_names_its_cause(change, cause):
    vectors, labels = planted()
    vectors[1, 7, 0] = np.nan if change == "nan" else 0
    with pytest.raises(probing.ProbingError, match=cause):
        run(vectors[:, change == "rows" :], labels, change if isinstance(change, dict) else {})
