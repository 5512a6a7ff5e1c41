"""`locate` and an intervention's `behaviour.data` read a table as a probe does."""

import pytest
import transformers as tf

import probing
from probing.errors import ProbingError
from tests.support.models import save_tiny, save_tuned
from tests.support.vectors import write_table

TEXTS = [f"the horse saw {number}" for number in range(40)]
LABELS = ["good", "bad"] * 20
WITH_NA = ["NA"] * 8 + LABELS[8:]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    base, names = save_tiny(folder / "base"), {0: "good", 1: "bad"}
    classifier = tf.AutoModelForSequenceClassification
    return base, save_tuned(base, folder / "tuned", classifier, id2label=names)


def test_locate_scores_the_test_rows_of_a_split_column(models):
    table = {"text": TEXTS, "label": LABELS, "split": ["train"] * 30 + ["test"] * 10}
    assert probing.locate_change(*models, table).record["data"]["sentences"] == {"test": 10}


def test_locate_stops_at_na_until_it_is_declared_missing(models):
    table = {"text": TEXTS, "label": WITH_NA}
    with pytest.raises(ProbingError, match=r"task\.columns\.missing_labels"):
        probing.locate_change(*models, table)
    result = probing.locate_change(*models, table, {"task.columns.missing_labels": ["NA"]})
    assert result.record["data"]["sentences"] == {"test": 32}


def test_the_key_that_a_stop_at_na_names_applies_to_behaviour_data(models):
    write_table("own.csv", text=TEXTS, label=WITH_NA)
    settings = {"data": "sample", "data.limit": 40, "behaviour.data": "own.csv", "precision": 32}
    with pytest.raises(ProbingError, match=r"task\.columns\.missing_labels"):
        probing.run_intervention(models[1], "pos", "erase", 1, settings)
    settings |= {"task.columns.missing_labels": ["NA"], "intervention.draws": 2, "head.C": 0.01}
    notes = probing.run_intervention(models[1], "pos", "erase", 1, settings).record["notes"]
    assert [note["count"] for note in notes if note["kind"] == "blank_labels"] == [8]
