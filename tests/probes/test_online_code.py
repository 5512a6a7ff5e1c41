"""The coding loop against closed forms."""

from itertools import product

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from scipy import sparse

from probing.cli.launch import CONF
from probing.data.batches import TargetTable
from probing.probes.objectives import Classes
from probing.probes.online_code import Transmission, online_code, shuffle_sentences
from probing.probes.options import MdlOptions, resolve_cuts
from probing.probes.protocol import Dataset
from probing.terminal import Notes

VOITA = MdlOptions(list(OmegaConf.load(CONF / "mdl/voita.yaml").preset))


def table_of(labels, outputs=2, sentence=None):
    gold = (
        np.array(labels, dtype=bool)
        if np.ndim(labels) > 1
        else np.eye(outputs, dtype=bool)[list(labels)]
    )
    order = np.arange(len(gold))
    spans = order[:, None, None] + np.array([0, 1])
    return TargetTable(
        spans, sparse.csr_array(gold), order, order if sentence is None else sentence, outputs
    )


class FixedProbe:
    """Gives every target the same logits, and remembers which records each fit was shown."""

    fits = ()

    def __init__(self, logits):
        self._logits = torch.tensor(logits, dtype=torch.float64)
        self.objective = Classes(torch.ones(len(logits), dtype=torch.bool), multi_label=False)
        self.shown = []

    def clone(self):
        return self

    def fit(self, train, dev, **_):
        self.shown.append((train.table.record.tolist(), dev.table.record.tolist()))
        return self

    def logits(self, data):
        return [self._logits.repeat(len(data.table), 1)]


def codelength(table, probe):
    transmission = Transmission(table, resolve_cuts(VOITA, len(table), Notes()), False)
    blocks = online_code(probe, transmission, Dataset(None, table_of([0], table.outputs)))
    first_bits = transmission.uniform_bits(len(transmission.first_block))
    return first_bits + sum(block.bits[0] for block in blocks)


def test_voitas_cuts_of_semeval():
    assert resolve_cuts(VOITA, 6851, Notes()) == [
        6,
        13,
        27,
        54,
        109,
        219,
        428,
        856,
        1712,
        3425,
        6851,
    ]


def test_fifty_targets_leave_no_empty_block():
    notes = Notes()
    assert resolve_cuts(VOITA, 50, notes) == [1, 3, 6, 12, 25, 50]
    assert notes.entries[0].count == 5


def test_repeated_cuts_and_those_past_the_data_are_merged():
    notes = Notes()
    assert resolve_cuts(MdlOptions(sizes=[4, 4, 8, 99]), 50, notes) == [4, 8, 50]
    assert notes.entries[0].count == 2


@pytest.mark.parametrize(
    ("targets", "labels", "bits"),
    [(1024, 4, 2048), (6851, 19, 29_102.55)],
)
def test_a_uniform_predictor_compresses_nothing(targets, labels, bits):
    uniform = FixedProbe([0.0] * labels)
    assert codelength(table_of([0] * targets, labels), uniform) == pytest.approx(bits, abs=0.01)


def test_a_perfect_predictor_pays_for_the_first_block_alone():
    perfect = FixedProbe([1000.0, 0, 0, 0])
    assert codelength(table_of([0] * 10_000, 4), perfect) == 2 * 10


@pytest.mark.parametrize(
    ("labels", "cuts", "bits"),
    [([0] * 8, [2, 4, 8], 3.882213), ([0, 0, 1, 0], [1, 2, 3, 4], 4.321928)],
)
def test_add_one_counts(labels, cuts, bits):
    assert Transmission(table_of(labels), cuts, False).frequency_bits() == pytest.approx(
        bits, abs=1e-6
    )


@pytest.mark.parametrize(
    ("choices", "multi_label"), [(range(3), False), (list(product([0, 1], repeat=2)), True)]
)
def test_the_frequency_code_is_a_code(choices, multi_label):
    tables = (table_of(labels, 2 if multi_label else 3) for labels in product(choices, repeat=3))
    codes = [Transmission(table, [1, 2, 3], multi_label).frequency_bits() for table in tables]
    assert sum(2**-bits for bits in codes) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, [([0, 1], [0]), ([0, 1, 2, 3], [0])]),
        ({"strict": True}, [([0], [1]), ([0, 1, 2], [3])]),
        ({"blocks_done": 1}, [([0, 1, 2, 3], [0])]),
    ],
)
def test_a_probe_is_shown_only_what_lies_before_its_block(options, shown):
    probe = FixedProbe([0.0, 0.0])
    transmission = Transmission(table_of([0] * 7), [2, 4, 7], False)
    blocks = list(online_code(probe, transmission, Dataset(None, table_of([0])), **options))
    assert probe.shown == shown
    assert (blocks[-1].seen_sentences, blocks[-1].targets) == (4, 3)


def test_the_order_keeps_sentences_whole_and_follows_the_seed():
    table = table_of([0] * 60, sentence=np.arange(60) % 20 * 3)

    def first_block(seed):
        return Transmission(shuffle_sentences(table, seed), [5, 20], False).first_block.record

    first = first_block(0)
    assert (len(first), len(set(first % 20))) == (15, 5)
    assert first.tolist() == first_block(0).tolist()
    assert set(first) != set(first_block(1))
