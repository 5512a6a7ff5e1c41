"""The verdicts, on simulated states and a readout that is known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse, stats
from sklearn.metrics import roc_auc_score

from probing.analyses.intervene.edits import Fitter
from probing.analyses.intervene.effects import curve_of, dose_of
from probing.analyses.intervene.measurements import Arms, Check, Curve, Gap, LayerEffects, Verdict
from probing.analyses.intervene.readability import readability_of
from probing.analyses.intervene.settings import Intervention
from probing.analyses.intervene.targets import Targets, shuffled_rows, split_rows
from probing.analyses.intervene.verdicts import steers_the_wrong_way, with_verdicts
from probing.data.batches import TargetTable, single_token_spans
from probing.metrics.behaviour import BITS
from probing.metrics.intervals import Estimate
from probing.models.affine_edits import TEXT
from probing.probes.leace import Moments
from probing.runs.result import extended

WIDTH = 48
STEER = Intervention("steer", strengths=[-4, -1, 1, 4])


def table_of(labels, units=None):
    rows = np.arange(len(labels))
    gold = sparse.csr_array(np.eye(2, dtype=bool)[labels])
    return TargetTable(single_token_spans(rows), gold, rows, rows, 2, unit_numbers=units)


def gap_with(p, value=1.0):
    return Gap.from_estimate(Estimate(value, (((value / stats.t.isf(p / 2, 50)) ** 2, 50),)))


def layer_with(p_used=0.5, **fields):
    arms = Arms(1.0, 2.0, 1.5, 1.5)
    defaults = {
        "layer": 0,
        "amount": 1,
        "behaviour": arms,
        "edit_share": arms,
        "gaps": {"random": gap_with(p_used), "shuffled": gap_with(p_used)},
        "probe": Check(0.9, 0.5, 0.5),
        "lead": gap_with(1e-9),
        "lead_left": 0.0,
        "verdict": Verdict.UNDECIDED,
    }
    return LayerEffects(**defaults | fields)


def verdict_of(layer, intervention="erase"):
    return with_verdicts([layer], intervention)[0].verdict


def steered_layer(seed, coordinate, is_classifier=True, texts=40):
    """The model reads coordinate 0, and saturates. The labels move `coordinate`, or are random."""
    draws = np.random.default_rng(seed)
    labels = draws.integers(2, size=400)
    states = draws.normal(size=(400, WIDTH))
    if coordinate is None:
        states[:, 0] *= 4  # As in a classifier, whose states vary most along its own label.
    else:
        states[:, coordinate] += 6 * labels - 3
    train, vectors = table_of(labels[:300]), torch.from_numpy(states)
    shuffles = [shuffled_rows(train, draws) for _ in range(STEER.draws)]
    moments = Moments.from_blocks([vectors[:300]], train.gold, shuffles)
    fitter = Fitter(STEER, Targets({TEXT: train}, {TEXT: "mean"}, {TEXT: None}), False, seed)

    def counts_of(held_out):
        odds, ones = 5 * np.tanh(held_out[:, 0].numpy() / 2), np.ones(texts)
        counts = {"targets": ones, "decisions": ones, "bits": np.logaddexp(0, odds)}
        if is_classifier:
            counts |= {"label_log_odds": odds, "label_probability": stats.logistic.cdf(odds)}
        return counts

    held_out = vectors[-texts:]
    intact, by_strength, doses = counts_of(held_out), {}, []
    for edits in fitter.steerings({TEXT: moments}, 0, 1, None):
        counts = [counts_of(edit[TEXT](held_out)) for edit in edits.all()]
        by_strength[edits.amount] = counts
        doses.append(dose_of(edits, intact, counts, BITS, lambda _: 0.0))
    scores = states[300:] @ moments.crosses[0].numpy()
    readability = readability_of(scores, table_of(labels[300:]), 300 / WIDTH)
    rest = {key: getattr(layer_with(), key) for key in ("layer", "probe", "lead", "verdict")}
    curve = curve_of(intact, by_strength)
    return extended(
        doses[-1],
        LayerEffects,
        **rest,
        lead_left=1.0,
        doses=doses,
        curve=curve,
        readability=readability,
    )


def test_a_saturating_classifier_uses_its_own_label_for_every_seed():
    layers = [steered_layer(seed, coordinate=0) for seed in range(6)]
    assert [verdict_of(layer, "steer") for layer in layers] == [Verdict.USED] * 6
    largest_alone = [replace(layer, doses=None, curve=None) for layer in layers]
    assert {verdict_of(layer, "steer") for layer in largest_alone} != {Verdict.USED}


@pytest.mark.slow
@pytest.mark.parametrize("is_classifier", [True, False])
@pytest.mark.parametrize("coordinate", [1, None], ids=["ignored", "random labels"])
def test_what_the_model_does_not_use_is_seldom_called_used(coordinate, is_classifier):
    layers = [steered_layer(seed, coordinate, is_classifier) for seed in range(40)]
    assert sum(verdict_of(layer, "steer") is Verdict.USED for layer in layers) <= 2


def test_the_curve_is_the_slope_and_damage_in_both_directions_cancels():
    def counts(odds):
        return {"label_log_odds": np.full(5, odds), "decisions": np.ones(5)}

    by_strength = {c: [counts(1 + 3 * c), counts(1 + c**2), counts(1 + c)] for c in (-4, 0, 4)}
    curve = curve_of(counts(1.0), by_strength)
    assert curve.slopes == Arms(0, 3, 0, 1)
    assert {name: gap.value for name, gap in curve.gaps.items()} == {"random": 3, "shuffled": 2}


@pytest.mark.parametrize(
    ("p_values", "expected"),
    [([0.02, 0.9], Verdict.USED), ([0.04, 0.9], Verdict.UNDECIDED), ([0.04, 0.04], Verdict.USED)],
)
def test_any_dose_may_decide_at_the_price_of_the_choice(p_values, expected):
    layer = layer_with(p_values[-1], doses=[layer_with(p) for p in p_values])
    assert verdict_of(layer, "neurons") is expected


@pytest.mark.parametrize("intervention", ["erase", "neurons"])
def test_no_sign_of_use_needs_a_removed_property_and_a_bounded_change(intervention):
    harmless = layer_with(change=gap_with(0.5, 0.001), margin=0.05)
    assert verdict_of(harmless, intervention) is Verdict.UNUSED
    for fields, expected in (
        ({"change": gap_with(0.9, 0.02)}, Verdict.UNDECIDED),
        ({"change": None, "margin": None}, Verdict.UNDECIDED),
        ({"lead_left": 0.6}, Verdict.UNTESTED),
        ({"kl_bits": Arms(0, 0, 0, 0)}, Verdict.UNTESTED),
        ({"lead": gap_with(0.3)}, Verdict.TOO_FEW_ROWS),
    ):
        assert verdict_of(replace(harmless, **fields), intervention) is expected


def test_a_direction_that_raises_the_label_at_both_signs_is_undecided():
    aimed = layer_with(0.001, amount=4)
    contrary = layer_with(amount=-4, gaps=dict.fromkeys(aimed.gaps, gap_with(0.001, -1.0)))
    layer = replace(aimed, doses=[contrary, aimed], curve=Curve(aimed.behaviour, layer_with().gaps))
    assert verdict_of(layer, "steer") is Verdict.UNDECIDED and steers_the_wrong_way(layer)
    assert not steers_the_wrong_way(replace(layer, doses=[aimed]))


def test_few_texts_never_show_that_a_direction_is_harmless():
    assert steered_layer(0, coordinate=1, texts=29).margin is None
    assert steered_layer(0, coordinate=1, texts=30).margin == 0.1


@pytest.mark.parametrize(
    ("shift", "texts", "copies", "training", "expected"),
    [
        (0.5, 400, 1, 1, Verdict.UNDECIDED),
        (0.0, 4000, 1, 8, Verdict.UNREADABLE),
        (0.0, 4000, 1, 1, Verdict.TOO_FEW_ROWS),
        (0.0, 100, 40, 8, Verdict.TOO_FEW_ROWS),
        (9.0, 6, 1, 8, Verdict.TOO_FEW_ROWS),
    ],
)
def test_not_readable_needs_ample_units(shift, texts, copies, training, expected):
    units = np.repeat(np.arange(texts), copies)
    labels = units % 2
    scores = np.random.default_rng(0).normal(size=texts)[units] + shift * labels
    readability = readability_of(np.c_[-scores, scores], table_of(labels, units), training)
    assert verdict_of(layer_with(readability=readability), "steer") is expected
    if texts > 6:
        assert readability.score == pytest.approx(roc_auc_score(labels, scores))


def test_no_unit_lies_in_two_of_the_edit_and_the_check():
    units = np.arange(600) % 100
    train, dev = table_of(units % 2, units), table_of(units[:20] % 2, units[:20])
    fitted, fresh = split_rows(
        {"train": train, "dev": dev, "test": dev}, 400, np.random.default_rng(0)
    )
    parts = [set(table.unit) for table in (fitted, fresh.train, fresh.dev)]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 120


def test_copies_share_their_shuffled_label():
    units = np.arange(200) % 40
    labels = units % 2
    order = shuffled_rows(table_of(labels, units), np.random.default_rng(0))
    shuffled = labels[order].reshape(5, 40)
    assert sorted(order) == list(range(200))
    assert (shuffled == shuffled[0]).all() and (shuffled[0] != labels[:40]).any()


def test_the_excess_is_no_larger_than_either_gap():
    # The large gap is the less certain one, so the lower end comes from it and the value does not.
    gaps = {"random": Gap(0.03, [0.02, 0.04], []), "shuffled": Gap(1.2, [0.01, 2.4], [])}
    excess = layer_with(gaps=gaps).excess
    assert (excess.value, excess.interval) == (0.03, [0.01, 0.04])
