"""Each fault ends in the uninterrupted run's score, at once or after a clear error."""

import random
import re
import signal
import time
from functools import partial
from pathlib import Path

import pytest
import torch

import probing
from probing import tensor_files
from probing.store.store import readable_size
from tests.faults.harness import Running, full_disk, obey_permissions, result_times, same, scores
from tests.faults.small_runs import at_call, die, spoil, stall
from tests.support.messages import lines_with

pytestmark = pytest.mark.slow


def fails_then_recovers(scenario, message, *faults):
    failed = scenario.start(faults=faults)
    assert failed.code == 1 and message in failed.output, failed.output
    assert not scores()
    recovered = scenario.start().succeeded()
    assert scores() == same(scenario.scores)
    return recovered


def set_modes(folder, mode):
    for path in (Path(folder), *Path(folder).rglob("*")):
        path.chmod(mode)


def damage(pattern, how):
    """It is cut, or a bit is flipped: after the given bytes, or else in the last tensor."""
    path = min(Path().glob(pattern))
    content = bytearray(path.read_bytes())
    if how == "cut":
        del content[len(content) // 2 :]
    else:
        at = content.index(how) + len(how) if how else len(content) - 2
        content[at] ^= 1
    path.write_bytes(content)
    return bytes(content)


@pytest.mark.parametrize(
    ("name", "present", "message"),
    [
        ("probe", [], "PROBING_CORPORA"),
        ("probe", ["corpora"], "PROBING_CACHE"),
        ("probe", ["corpora", "cache"], "output_dir"),
        ("tuning", [], "output_dir"),
        ("repairing", [], "output_dir"),
        ("flagging", [], "PROBING_CACHE"),
    ],
)
def test_a_full_disk(request, name, present, message):
    scenario = request.getfixturevalue(name)
    scenario.copy(*present)
    fails_then_recovers(scenario, message, partial(full_disk, 10_000))


@pytest.mark.parametrize(
    ("name", "largest_file"), [("erasing", 2000), ("diffing", 2000), ("repairing", 200)]
)
def test_a_disk_too_full_for_small_files(request, name, largest_file):
    scenario = request.getfixturevalue(name)
    scenario.copy("cache")
    fails_then_recovers(scenario, "output_dir", partial(full_disk, largest_file))


def test_a_read_only_store_serves_what_it_has(probe):
    probe.copy("corpora", "cache")
    set_modes("cache", 0o555)
    lacking = probe.start("probe=lexical", faults=[obey_permissions])
    assert lacking.code == 1 and "PROBING_CACHE" in lacking.output
    assert "Encoding" not in probe.start(faults=[obey_permissions]).succeeded().output
    assert scores() == same(probe.scores)


def test_a_read_only_output_folder_shows_what_it_has(probe):
    probe.copy("corpora", "outputs")
    set_modes("outputs", 0o555)
    before = result_times()
    shown = probe.start("logger=csv", faults=[obey_permissions]).succeeded()
    assert "Results:" in shown.output and "force=true" in shown.output and result_times() == before
    refused = probe.start("seed=1", faults=[obey_permissions])
    assert refused.code == 1 and "output_dir" in refused.output
    assert "Encoding" not in refused.output and scores() == probe.scores


@pytest.mark.parametrize(
    ("name", "pattern", "how"),
    [
        ("probe", "result.json", "cut"),
        ("probe", "result.json", b'"f1": 0.'),
        ("probe", "probe.safetensors", None),
        ("tuning", "*/model.safetensors", None),
        ("tuning", "*/parser.safetensors", "cut"),
        ("diffing", "result.json", b'"tuned_bits": '),
        ("repairing", "*/model.safetensors", None),
        ("flagging", "probe.safetensors", "cut"),
    ],
)
def test_a_damaged_result_is_set_aside_and_computed_again(request, name, pattern, how):
    scenario = request.getfixturevalue(name)
    scenario.copy("corpora", "cache", "outputs")
    damaged = damage(f"outputs/runs/[!.]*/{pattern}", how)
    scenario.start().succeeded()
    assert scores() == same(scenario.scores)
    assert min(Path().glob(f"outputs/runs/.replaced/*/1/{pattern}")).read_bytes() == damaged


def test_nothing_reads_a_damaged_result_in_silence(probe, tuning, train):
    probe.copy("outputs")
    (folder,) = Path("outputs/runs").glob("relations-*")
    damage(f"{folder}/probe.safetensors", None)
    with pytest.raises(probing.ProbingError, match=r"probe\.safetensors"):
        probing.apply_probe(folder, [["a", "cat"]], [[((0, 1), (1, 2))]])
    damage(f"{folder}/result.json", b'"precision": "3')
    with pytest.raises(probing.ProbingError, match="damaged"):
        probing.load_results()

    tuning.copy("outputs", to="tuned")
    (model,) = Path("tuned/outputs/runs").glob("finetune-*/*-dep-*")
    damage(f"{model}/model.safetensors", None)
    done = train(f"model.path={model}", "data=sample", "data.limit=10", "recipe.max_steps=1")
    assert done.code and "force=true" in done.err


def test_a_changed_tokenizer_is_reported_and_costs_no_training(tuning, train):
    tuning.copy("outputs")
    (model,) = Path("outputs/runs").glob("finetune-*/*-dep-*")
    damage(f"{model}/tokenizer.json", b'"max_input_chars_per_word": 1')
    before = result_times()
    (caution,) = lines_with("tokenizer.json", tuning.start().succeeded().output)
    assert "force=true" in caution and result_times() == before
    done = train(f"model.path={model}", "data=sample", "data.limit=10", "recipe.max_steps=1")
    assert done.code and "tokenizer" in done.err


@pytest.mark.parametrize(
    ("name", "call", "how"),
    [("probe", "a block is saved", b'bits\\": '), ("tuning", "a snapshot is saved", None)],
)
def test_a_damaged_state_is_not_resumed_from(request, name, call, how):
    scenario = request.getfixturevalue(name)
    scenario.copy("corpora", "cache")
    assert scenario.start(faults=[partial(at_call, call, 2, die)]).code == -signal.SIGKILL
    damage("outputs/runs/.progress/**/*.safetensors", how)
    assert "Resuming" not in scenario.start().succeeded().output
    assert scores() == same(scenario.scores)


@pytest.mark.parametrize(
    ("name", "call", "number"),
    [
        ("repairing", "a candidate is scored", 8),
        ("locating", "all inputs are scored", 1),
        ("erasing", "a layer is saved", 1),
    ],
)
def test_a_changed_digit_is_not_resumed_from(request, name, call, number):
    scenario = request.getfixturevalue(name)
    assert scenario.start(faults=[partial(at_call, call, number, die)]).code == -signal.SIGKILL
    changes = 0
    for path in Path("outputs/runs/.progress").rglob("*.json*"):
        content, count = re.subn(rb"(?<=\d\.)[0-8]", b"9", path.read_bytes())
        path.write_bytes(content)
        changes += count
    assert changes
    scenario.start().succeeded()
    assert scores() == same(scenario.scores)


def test_a_damaged_eraser_is_not_resumed_from(erasing):
    killed = erasing.start(faults=[partial(at_call, "a layer is saved", 1, die)])
    assert killed.code == -signal.SIGKILL
    damaged = damage("outputs/runs/.progress/*/eraser.*", None)
    erasing.start().succeeded()
    erasers = [path.read_bytes() for path in Path("outputs/runs").glob("erase-*/eraser.*")]
    assert erasers and damaged not in erasers


@pytest.mark.parametrize("how", ["cut", None])
@pytest.mark.parametrize("name", ["flagging", "diffing"])
def test_damaged_prepared_entries_are_prepared_again(request, name, how):
    scenario = request.getfixturevalue(name)
    scenario.copy("cache")
    sound = {path: path.read_bytes() for path in Path("cache/prepared").glob("*/*.msgpack")}
    for path in sound:
        damage(str(path), how)
    scenario.start().succeeded()
    assert scores() == same(scenario.scores)
    assert sound and sound == {path: path.read_bytes() for path in sound}


def test_damaged_features_are_encoded_again(probe):
    probe.copy("corpora", "cache")
    draws = random.Random(0)
    for number, path in enumerate(sorted(Path("cache").rglob("*.safetensors"))):
        content = bytearray(path.read_bytes())
        header = 8 + int.from_bytes(content[:8], "little")
        at = draws.randrange(header if number % 3 == 0 else len(content))
        content[at] ^= 1 << draws.randrange(8)
        path.write_bytes(content[:at] if number % 3 == 2 else content)
    assert "damaged files" in probe.start().succeeded().output
    assert scores() == same(probe.scores)


def test_no_flipped_bit_changes_what_a_tensor_file_gives():
    path, about = Path("small"), {"format": "1", "labels": "ab"}
    tensor_files.write(path, {"weight": torch.tensor([[1.5, -2.0]])}, about)
    whole, refused = path.read_bytes(), 0
    for bit in range(8 * len(whole)):
        path.write_bytes((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
        try:
            tensors, found = tensor_files.read(path, 1)
        except (tensor_files.DamagedTensorFile, probing.ProbingError):
            refused += 1
        else:
            assert tensors["weight"].tolist() == [[1.5, -2.0]]
            assert not found or set(about.values()) <= set(found.values())
    assert refused > 7 * len(whole)


def test_four_processes_share_a_store_and_a_folder_while_it_is_pruned(probe):
    others = [("probe=top", "mdl.sizes=null"), ("probe=lexical", "mdl.sizes=null")]
    prune = partial(Running, "cache", "prune=true", "cache.budget_gb=0", folder="shared")
    runs, freed = [probe.start(*more, folder="shared") for more in [(), (), *others]], ""
    deadline = time.monotonic() + 120  # Only against a hang, which `succeeded` then reports.
    while any(run.is_alive for run in runs) and time.monotonic() < deadline:
        freed += prune().succeeded().output
    assert "Freed" in freed and readable_size(0) in prune().succeeded().output
    assert sum("force=true" in run.succeeded().output for run in runs) == 1
    probe.copy("corpora", "cache", "outputs")
    for more in others:
        probe.start(*more).succeeded()
    assert scores("shared") == same(scores())


@pytest.mark.parametrize(
    ("call", "more", "waiting"),
    [("a shard is written", (), "this run"), ("the encoder's states", ("seed=1",), "this model")],
)
def test_a_lock_whose_holder_died(probe, call, more, waiting):
    probe.copy("corpora")
    fault = partial(at_call, call, 3, stall)
    holder = probe.start(*more, faults=[fault]).wait_for("Stalled")
    try:
        waiter = probe.start().wait_for(waiting)
    finally:
        holder.send(signal.SIGKILL)
    waiter.succeeded()
    assert scores() == same(probe.scores)


@pytest.mark.parametrize(
    ("name", "call", "number", "message"),
    [
        ("probe", "the encoder's states", 12, "NaN"),
        ("probe", "a probe's loss", 30, "not finite"),
        ("tuning", "a parser's loss", 3, "NaN"),
    ],
)
def test_a_nan(request, name, call, number, message):
    scenario = request.getfixturevalue(name)
    scenario.copy("corpora")
    fails_then_recovers(scenario, message, partial(at_call, call, number, spoil))
