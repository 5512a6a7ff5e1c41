from dataclasses import replace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from scipy import sparse

from probing.cli.composing import CONF
from probing.data.batches import TargetTable
from probing.data.datamodule import ProbeDataModule
from probing.errors import ProbingError
from probing.metrics.metric import F1
from probing.probes.edge import EdgeNetwork, ProbeShape
from probing.probes.edge_module import EdgeProbeModule, centre_inputs, start_at_prior
from probing.probes.heads import MLPHead
from probing.probes.learner import Learner, Plateau
from probing.probes.module import Fitting
from probing.probes.objectives import LabelSets
from probing.probes.options import ProbeOptions, Recipe
from probing.probes.pooling import AttentionPooler
from probing.probes.standardize import Standardizer
from probing.probes.training import Schedule, batching_of, fit
from probing.probes.views import Concatenation
from probing.store.features import LiveFeatures
from tests.support.models import choose


def recipe(name="fast", **changes):
    values = OmegaConf.load(CONF / f"recipe/{name}.yaml")
    return Recipe(**{**values, "min_gain": values.min_gain or 0.001, **changes})


def fitted(model, layers, chosen, schedule):
    """Probes that learn whether a piece's id is even, one for each layer."""
    ids = np.random.default_rng(0).integers(10, 30, size=(60, 4))
    spans = np.arange(ids.size)[:, None, None] + np.array([0, 1])
    gold = sparse.csr_array(np.eye(2, dtype=bool)[ids.ravel() % 2])
    sentence = np.arange(ids.size) // 4
    train, dev = (
        TargetTable(spans[rows], gold[rows], sentence[rows], sentence[rows], 2)
        for rows in (slice(0, 160), slice(160, None))
    )
    features = LiveFeatures(choose(model).build(), list(map(tuple, ids.tolist())), layers)
    shape = ProbeShape(ProbeOptions(projection=16), 1, 2, MLPHead, AttentionPooler)
    probes = []
    for layer in layers:
        torch.manual_seed(0)
        probes.append(EdgeNetwork(Concatenation([layer]), {layer: 32}, shape))
    data = ProbeDataModule(train, dev, batching_of(chosen), seed=0)
    objective = LabelSets(torch.ones(2, dtype=torch.bool), multi_label=False)
    fitting = Fitting(features, chosen, Standardizer(), 0, lambda *_: None)
    centre_inputs(probes, fitting, train)
    start_at_prior(probes, objective, train)
    module = EdgeProbeModule(fitting, probes, objective, dev, F1)
    fit(module, data, schedule, "")
    return module, dev


def test_the_best_snapshot_is_scored_and_the_encoder_is_unchanged(tiny_bert):
    module, dev = fitted(tiny_bert, [2], recipe(learning_rate=0.05), Schedule(5, 100))
    (learner,), (logits,) = module.learners, module.logits(dev)
    scored = LabelSets(torch.ones(2, dtype=torch.bool), multi_label=False).score(logits, dev)
    best = max(learner.history, key=lambda point: (point["dev/f1"], -point["dev/loss"]))
    assert learner.history[0]["dev/f1"] < best["dev/f1"] == scored.metrics()["f1"]
    assert (best["step"], best["dev/loss"]) == (learner.best_step, scored.loss)
    assert not module.features.runner.model.training
    fresh = choose(tiny_bert).build().load().state_dict()
    torch.testing.assert_close(module.features.runner.model.state_dict(), fresh, rtol=0, atol=0)


def test_a_probe_beside_others_equals_that_probe_alone(tiny_bert):
    chosen = recipe(learning_rate=0.05, warmup_steps=0, clip_norm=0.05, patience=2, lr_patience=1)
    together, _ = fitted(tiny_bert, [-1, 0, 2], chosen, Schedule(3, 150))
    assert len({learner.steps for learner in together.learners}) > 1
    for layer, learner in zip([-1, 0, 2], together.learners, strict=True):
        (alone,) = fitted(tiny_bert, [layer], chosen, Schedule(3, 150))[0].learners
        assert alone.history == learner.history
        torch.testing.assert_close(alone.best().state_dict(), learner.best().state_dict())


def test_batches_that_are_read_ahead_give_the_same_training(tiny_bert, monkeypatch):
    """A GPU's way through training, on the CPU."""
    chosen = recipe(learning_rate=0.01, warmup_steps=0, clip_norm=0.05)
    plain, _ = fitted(tiny_bert, [-1, 0, 2], chosen, Schedule(5, 10))
    monkeypatch.setattr("probing.probes.module._READS_AHEAD_ON", ["cpu"])
    read_ahead, _ = fitted(tiny_bert, [-1, 0, 2], chosen, Schedule(5, 10))
    for learner, expected in zip(read_ahead.learners, plain.learners, strict=True):
        assert learner.history == expected.history


def test_a_step_never_reads_a_value_of_the_device(tiny_bert):
    """A meta tensor has none, so whatever would make the host wait for a GPU raises here."""
    module, dev = fitted(tiny_bert, [0, 2], recipe(), Schedule(1, 1))
    batch = dev.batch(dev.placed[::-1].copy())
    layers = {layer: v.to("meta") for layer, v in module.features(batch.tokens).items()}
    learners = [Learner(x.probe.to("meta").train(), recipe(), F1) for x in module.learners]
    module._device = torch.device("meta")
    module.backward_pass(learners, batch.to(module.device), layers, 0)
    assert all(w.grad.is_meta for learner in learners for w in learner.probe.parameters())
    learners[0].finish_step()


def test_a_diverging_loss_is_an_error(tiny_bert):
    with pytest.raises(ProbingError, match="not finite"):
        fitted(tiny_bert, [2], recipe(learning_rate=1e38, warmup_steps=0), Schedule(5, 20))


def test_jiants_rate_falls_when_torchs_plateau_scheduler_lowers_it():
    scores = [0.1, 0.2, *[0.20005] * 8, 0.3, *[0.25] * 13]
    plateau = Plateau(recipe("jiant"), 1e-4)
    optimizer = torch.optim.SGD([torch.zeros(1)], 1e-4)
    oracle = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimizer, "max", factor=0.5, patience=5, threshold=1e-4, threshold_mode="abs"
    )
    for score in scores:
        plateau.update(score, loss=1)
        oracle.step(score)
        assert plateau.learning_rate == optimizer.param_groups[0]["lr"]
    assert plateau.learning_rate == 1e-4 / 8


@pytest.mark.parametrize(("loss_falls", "stops"), [(True, False), (False, True)])
def test_an_f1_of_zero_does_not_stop_a_probe_whose_loss_falls(loss_falls, stops):
    plateau = Plateau(recipe(), 1e-3)
    for check in range(20):
        plateau.update(0.0, 0.9**check if loss_falls else 1.0)
    assert plateau.reached == stops


@pytest.mark.parametrize(
    ("task", "corpus", "expected"),
    [
        ("srl", "ontonotes", (1000, 250_000)),
        ("spr", "spr1", (100, 10_000)),
        ("coref", "dpr", (100, 10_000)),
        ("relations", "tacred", (500, 50_000)),
    ],
)
def test_jiants_schedules(task, corpus, expected):
    assert Schedule.for_recipe(recipe("jiant"), 392, task, corpus) == Schedule(*expected)


@pytest.mark.parametrize(("cap", "checks"), [(3, [3]), (10, [5, 10]), (12, [5, 10, 12])])
def test_a_capped_run_ends_on_a_check(tiny_bert, cap, checks):
    (learner,) = fitted(tiny_bert, [2], recipe(), Schedule(5, cap))[0].learners
    assert [point["step"] for point in learner.history] == checks


@pytest.mark.parametrize("name", ["fast", "jiant", "hewitt"])
def test_a_recipes_name_changes_nothing(name):
    def behaviour(chosen):
        plateau = Plateau(chosen, 1e-3)
        for check in range(6):
            plateau.update(None, 1 - check / 1000)
        return (
            plateau.stale_checks,
            Schedule.for_recipe(chosen, 30, "spr", "spr1"),
            chosen.initial_range,
        )

    for other in ("mine", "jiant", "hewitt"):
        assert behaviour(replace(recipe(name), name=other)) == behaviour(recipe(name))


@pytest.mark.parametrize(("min_gain", "stops"), [(0.01, False), (0.2, True)])
def test_min_gain_is_a_share_of_the_loss_where_the_loss_chooses(min_gain, stops):
    plateau = Plateau(recipe(min_gain=min_gain), 1e-3)
    for check in range(5):
        plateau.update(None, 0.98**check)
    assert plateau.reached == stops


def test_each_sampled_probe_equals_that_probe_alone_and_learns(tiny_bert, monkeypatch):
    monkeypatch.setattr("probing.data.datamodule._FEWEST_SAMPLED_BATCHES", 1)
    chosen = recipe(learning_rate=0.02, warmup_steps=0, batch_size=4, min_batch_targets=0)
    together, _ = fitted(tiny_bert, [-1, 2], chosen, Schedule(10, 40))
    assert together._samplers
    for layer, learner in zip([-1, 2], together.learners, strict=True):
        (alone,) = fitted(tiny_bert, [layer], chosen, Schedule(10, 40))[0].learners
        assert alone.history == [pytest.approx(point, abs=1e-3) for point in learner.history]
    assert together.learners[0].history[-1]["dev/f1"] > 0.9


@pytest.mark.parametrize("trusts_perfect", [False, True])
def test_a_perfect_score_ends_training_only_on_a_large_dev(trusts_perfect):
    plateau = Plateau(recipe(), 1e-3, trusts_perfect=trusts_perfect)
    plateau.update(0.9995, 1)
    assert not plateau.reached
    plateau.update(1.0, 1)
    assert plateau.reached == trusts_perfect
