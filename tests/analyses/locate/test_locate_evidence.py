"""What counts as data in `locate`, and what its verdicts and those of `similarity` may say."""

import numpy as np
import pytest
import transformers as tf

import probing
from probing.analyses.locate.result import LocateResult
from probing.analyses.locate.shares import share_of_effect
from probing.analyses.similarity.report import rsa_verdict
from probing.analyses.similarity.result import ComparedLayer
from probing.data.sample.examples import sample_splits
from probing.data.task import Task
from probing.errors import ProbingError
from probing.metrics.behaviour import ACCURACY
from probing.runs import record
from tests.support.models import save_tiny, save_tuned
from tests.support.reading import write

TEXTS = list(dict.fromkeys(" ".join(x.words) for x in sample_splits(Task("pos"))["train"]))[:100]
CLASSIFIER = tf.AutoModelForSequenceClassification


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Block 1 is changed much, and blocks 0 and 2 hardly at all."""
    folder = tmp_path_factory.mktemp("models")
    base = save_tiny(folder / "base", initializer_range=0.2)
    nudged = save_tuned(base, folder / "nudged", size=1e-4)
    names = {0: "good", 1: "bad"}
    return base, save_tuned(nudged, folder / "tuned", CLASSIFIER, "layer.0", id2label=names)


def rows_of(texts, labels):
    return [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]


def stored(result):
    return record.load(result.folder, LocateResult).result


def notes_of(result):
    return {note["kind"]: note for note in result.record["notes"]}


def test_only_labelled_texts_are_counted(models):
    rows = rows_of(TEXTS, ["good", "Bad", "bad"] + [""] * 97)
    result = probing.locate_change(*models, rows)
    assert result.record["data"]["sentences"] == {"test": 3}
    assert notes_of(result)["blank_labels"]["count"] == 97 and "few_targets" in notes_of(result)
    result = probing.locate_change(*models, rows, {"behaviour.use_labels": False})
    assert result.record["data"]["sentences"] == {"test": 100}


def test_copies_of_a_text_are_one_unit(models):
    texts, labels = TEXTS[:10], ["good", "bad"] * 5
    once = probing.locate_change(*models, rows_of(texts, labels))
    copies = [*texts, *map(str.upper, texts)] * 3
    repeated = probing.locate_change(*models, rows_of(copies, labels * 6))
    assert "few_targets" in notes_of(repeated) and repeated.record["data"]["units"] == {"test": 10}
    intervals = [result.record["intact"]["intervals"]["accuracy"] for result in (once, repeated)]
    assert intervals[1] == pytest.approx(intervals[0])


def test_a_limit_on_a_sorted_file_stops(models):
    rows = rows_of(TEXTS, ["good"] * 50 + ["bad"] * 50)
    with pytest.raises(ProbingError, match=r"data\.subsample"):
        probing.locate_change(*models, rows, {"data.limit": 40})
    drawn = probing.locate_change(*models, rows, {"data.subsample": 40})
    assert drawn.record["data"]["sentences"] == {"test": 40}


def test_a_table_as_text(models):
    rows = "".join(f"{text}\t{number % 2}\n" for number, text in enumerate(TEXTS[:20]))
    write("own.tsv", f"said\tdocument\n{rows}")
    columns = {"task.columns.text": "said"}
    located = probing.locate_change(*models, settings={"text": "own.tsv", **columns})
    compared = probing.compare_models(*models, "own.tsv", columns)
    assert located.record["data"]["sentences"]["test"] == 20
    assert compared.record["data"]["sentences"]["text"] == 20
    assert located.record["data"]["units"]["test"] == compared.record["data"]["groups"] == 2


@pytest.mark.parametrize(("texts", "spare", "undecided"), [(100, {0, 2}, []), (5, set(), [0, 2])])
def test_blocks_are_spared_only_on_enough_texts(models, texts, spare, undecided):
    result = stored(probing.locate_change(*models, TEXTS[:texts]))
    assert {block for end in result.spare_ends for block in end} == spare
    assert set(result.undecided_blocks) >= set(undecided)
    assert bool(result.undecided_blocks) == bool(undecided)


@pytest.mark.slow
def test_undecided_blocks_are_not_taken_for_a_probes_undecided_layers(models, command):
    assert stored(probing.locate_change(*models, TEXTS[:5])).undecided_blocks
    opening = command("report", "logger=none").out
    assert "Resetting block 1" in opening and "only 5 texts" in opening
    assert "more data are needed" not in opening and "probe" not in opening.split("Next:")[0]


def test_an_unrelated_base_locates_nothing(models):
    unrelated = save_tiny("unrelated", seed=5, initializer_range=0.2)
    assert not stored(probing.locate_change(unrelated, models[1], TEXTS[:8])).can_locate


def test_no_changed_answer_among_few_is_not_a_share_of_exactly_nothing():
    def counts(wrong, kl_bits):
        right = (np.arange(40) >= wrong).astype(float)
        return {"accuracy": right, "targets": np.ones(40), "kl_bits": np.full(40, kl_bits)}

    intact, reverted = counts(0, 0), counts(10, 1)
    share, interval = share_of_effect(counts(0, 0.01), intact, reverted, ACCURACY)
    assert (share, interval) == (0, pytest.approx([-3 / 10, 3 / 10]))
    assert share_of_effect(intact, intact, reverted, ACCURACY) == (0, [0, 0])


@pytest.mark.parametrize(
    ("rsa", "interval", "verdict"),
    [
        (0.99, [0.98, 1], "at least"),
        (0.97, [0.8, 1], "too little"),
        (0.97, None, "too little"),
        (0.94, [0.9, 0.98], "too little"),
        (0.8, [0.7, 0.9], "below"),
    ],
)
def test_the_verdict_on_rsa_follows_its_interval(rsa, interval, verdict):
    assert verdict in rsa_verdict([ComparedLayer(1, rsa, None, None, interval, None)], "tuned")
