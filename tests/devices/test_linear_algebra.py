"""The solvers, LEACE and the similarity measures multiply on the device, within its memory."""

from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from scipy import sparse
from torch.overrides import TorchFunctionMode

from probing.metrics.layer_similarity import compare_layers
from probing.models.budget import float64_device, room_for_solver
from probing.probes import leace
from probing.probes.convex import design
from probing.probes.convex.design import Design
from probing.probes.convex.heads import Logistic, MeanDifference, Ridge
from probing.probes.convex.linear import TrainingLabels, linear_scores
from tests.support.accelerator import pretend
from tests.support.models import save_tiny, save_tuned
from tests.support.pretend_tensors import device_of

CPU = torch.device("cpu")
DECOMPOSITIONS = ("linalg_eigh", "linalg_svd", "linalg_svdvals")


class Work(TorchFunctionMode):
    """Counts the multiplications of matrix products, and notes where matrices are decomposed."""

    def __init__(self):
        super().__init__()
        self.multiplications = Counter()
        self.decompositions = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        name = getattr(function, "__name__", "")
        if name in ("matmul", "addmm", "addmm_"):
            count = result.numel() * args[-2].shape[-1]
            self.multiplications[device_of(result).type, result.dtype] += count
        elif name in DECOMPOSITIONS:
            self.decompositions.add((device_of(args[0]).type, min(args[0].shape)))
        return result

    def share(self, kind):
        """The share of the multiplications that ran in float32 on that kind of device."""
        return self.multiplications[kind, torch.float32] / self.multiplications.total()

    def decomposed_on(self, size):
        return {kind for kind, matrix_size in self.decompositions if matrix_size == size}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(design, "MOST_EXACT_CELLS", 0)
    monkeypatch.setattr(leace, "MOST_EXACT_CELLS", 0)


def labelled(rows, hidden_size, classes=4):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(rows, hidden_size, generator=generator)
    labels = (x[:, :classes] + torch.randn(rows, classes, generator=generator)).argmax(dim=1)
    return x + 5, torch.eye(classes, dtype=torch.bool)[labels]


def fitted_scores(head, x, gold, device, reads=None):
    def read():
        if reads is not None:
            reads.append(1)
        return (block.to(device, copy=True) for block in x.split(250))

    matrix = Design(read, len(x), weights=torch.linspace(0.5, 1.5, len(x), dtype=torch.float64))
    ((probe, solution),) = TrainingLabels(gold, True).fit(head, matrix, head.penalties)
    assert solution.converged
    return linear_scores([probe], read())[0]


def device_and_exact_scores(head, x, gold, kind, monkeypatch):
    """Return the scores from float32 on the device, and those from float64 on the CPU."""
    with pretend(kind), Work() as work:
        scores = fitted_scores(head, x, gold, torch.device(kind))
    assert work.share(kind) > 0.9
    assert work.decomposed_on(x.shape[1]) <= {"cuda" if kind == "cuda" else "cpu"}
    monkeypatch.setattr(design, "MOST_EXACT_CELLS", x.numel())
    return scores, fitted_scores(head, x, gold, CPU)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("head", [Ridge(alpha=10), MeanDifference()], ids=repr)
def test_a_closed_form_multiplies_on_the_device_in_float32(kind, head, monkeypatch):
    x, gold = labelled(3000, 64)
    scores, exact = device_and_exact_scores(head, x, gold, kind, monkeypatch)
    torch.testing.assert_close(scores, exact, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("rows", [1500, 3000, 30_000])
def test_logistic_regression_multiplies_on_the_device_in_float32(kind, rows, monkeypatch):
    x, gold = labelled(rows, 64)
    scores, exact = device_and_exact_scores(Logistic(C=1), x, gold, kind, monkeypatch)
    # In float32 the search ends within 2e-6 of the best objective. That bounds the mean KL from
    # the optimum's predictions. It does not bound each score, which depends on the CPU's rounding.
    fitted, best = scores.log_softmax(dim=1), exact.log_softmax(dim=1)
    mean_kl = (best.exp() * (best - fitted)).sum(dim=1).mean()
    best_loss = -best[gold].mean()
    assert mean_kl < 2e-6 * best_loss
    torch.testing.assert_close(scores, exact, atol=0.03, rtol=0)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("times_the_matrix, is_held", [(2.1, True), (1.9, False), (0.4, False)])
def test_a_solver_holds_its_matrix_if_the_device_has_room(kind, times_the_matrix, is_held):
    x, gold = labelled(3000, 128)
    head, reads = Logistic(C=0.01), []
    with pretend(kind, memory=int(times_the_matrix * x.nbytes + 250 * x[0].nbytes)) as memory:
        scores = fitted_scores(head, x, gold, torch.device(kind), reads)
    torch.testing.assert_close(scores, fitted_scores(head, x, gold, CPU), atol=1e-3, rtol=0)
    assert (len(reads) == 3) == is_held  # For its shape, its values and the scores.
    assert (max(memory.peak.values()) > x.nbytes) >= is_held


def test_a_matrix_of_4096_columns_is_decomposed_on_a_gpu_with_two_free_gigabytes():
    for memory, kind in ((2 * 10**9, "cuda"), (10**9, "cpu")):
        with pretend("cuda", memory=memory):
            assert float64_device(torch.device("cuda"), 4096**2).type == kind


@pytest.mark.parametrize("kind, decomposing", [("cuda", "cuda"), ("mps", "cpu")])
def test_leace_multiplies_on_the_device_and_leaves_nothing_there(kind, decomposing):
    x, gold = labelled(3000, 64)
    labels = sparse.csr_array(gold.numpy())
    with pretend(kind) as memory, Work() as work:
        moments = leace.Moments.from_blocks((block.to(kind) for block in x.split(250)), labels)
        eraser = moments.eraser()
        assert not +memory.used
    torch.testing.assert_close(eraser(x), leace.Moments.from_blocks([x], labels).eraser()(x))
    assert work.share(kind) > 0.9
    assert work.decomposed_on(64) == {decomposing}


def compared(models, device):
    """Return the CKA matrix within the device's budget, and how many rows were read for it."""
    counts = []

    def reader(model):
        def read(rows, layers):
            counts.append(len(rows))
            return {layer: model[layer, rows].to(device) for layer in layers}

        return read

    _, depth, rows, hidden_size = models.shape
    groups = np.array_split(np.arange(rows), 2)
    exact_device = float64_device(device, hidden_size**2)
    readers = list(map(reader, models))
    scores = compare_layers(readers, [depth] * 2, groups, room_for_solver(device), exact_device)
    return np.array(scores.cka_matrix["debiased"]), sum(counts)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_layers_of_4096_coordinates_are_compared_on_the_device_in_float32(kind):
    models = torch.randn(2, 2, 100, 4096, generator=torch.Generator().manual_seed(0))
    models[1] += models[0]
    with pretend(kind, memory=10**8), Work() as work:  # One cross product would not fit.
        cka, _ = compared(models, torch.device(kind))
    np.testing.assert_allclose(cka, compared(models.double(), CPU)[0], atol=1e-6)
    assert work.share(kind) > 0.99


@pytest.mark.parametrize(
    "rows, hidden_size", [(300, 256), (1100, 128)], ids=["kernels", "products"]
)
def test_a_larger_device_reads_the_compared_rows_less_often(rows, hidden_size):
    models = torch.randn(2, 3, rows, hidden_size, generator=torch.Generator().manual_seed(0))
    with pretend("cuda", memory=7 * 10**6):
        small_cka, small_reads = compared(models, torch.device("cuda"))
    with pretend("cuda"):
        large_cka, large_reads = compared(models, torch.device("cuda"))
    np.testing.assert_allclose(small_cka, large_cka, atol=1e-6)
    assert large_reads < small_reads


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "intervene data=sample data.limit=60 layer=1 head=ridge behaviour.texts=2",
        "train data=sample data.limit=40 task=pos probe=top head=ridge transfer.models=[{tuned}]",
        "similarity other.path={tuned} text=sample tokens=200",
    ],
    ids=lambda case: case.split()[0],
)
def test_a_command_decomposes_its_large_matrices_on_the_gpu(case, command, tmp_path):
    causal = transformers.AutoModelForCausalLM
    base = save_tiny(tmp_path / "base", "llama", causal, hidden_size=96)
    tuned = save_tuned(base, tmp_path / "tuned", causal)
    with pretend("cuda"), Work() as work:
        finished = command(*case.format(tuned=tuned).split(), f"model.path={base}", "logger=none")
    assert finished.code == 0, finished.err
    assert work.decomposed_on(96) == {"cuda"}
