"""probing.check, probing.convert and probing.cache."""

import re
from pathlib import Path

import pytest

from probing import environment
from probing.store.store import FeatureStore, readable_size
from tests.data.test_resavings import FILES
from tests.support.reading import FIXTURES, labelled, read, read_jsonl, record, write, write_jsonl

SMALL = ("data=sample", "data.limit=60", "recipe.max_steps=1")


def tokens_to_encode(output):
    return int(re.findall(r"([\d,]+) tokens", output)[-1].replace(",", ""))


def test_check_shows_the_data_and_computes_nothing(command, quick):
    rows = [record(f"lamp zq {n}", ("A", [1, 2]), ("A", [0, 1]), ("[b]", [2, 3])) for n in range(8)]
    write_jsonl("a.json", rows)
    write_jsonl("b.json", rows[:2])
    data = ("data.train=a.json", "data.dev=b.json", "data.units=row")
    done = command("check", *quick, "task=custom", *data)
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert "dev 2 2 6 2 -" in lines
    assert "[b] 8 2 yes" in lines
    assert "dev: F1 66.7%, accuracy 66.7%" in lines
    assert "[1, 2) 'zq' -> ['z', '##q']" in lines
    assert tokens_to_encode(done.out) == 48
    assert not Path("outputs").exists() and not Path("cache/features").exists()


def test_check_forecasts_the_disk_and_sees_what_is_stored(command, quick, train):
    before = command("check", *quick, *SMALL).out
    assert train(*SMALL).code == 0
    size = readable_size(FeatureStore(environment.cache_dir()).size())
    assert any(line.count(size) == 2 for line in before.splitlines())  # Needed, and not yet stored.
    assert tokens_to_encode(command("check", *quick, *SMALL).out) == 0


@pytest.mark.parametrize("name", FILES)
def test_convert_keeps_every_target(command, name):
    done = command("convert", f"task={FILES[name]}", f"input={FIXTURES / name}", "output=o/a.json")
    assert done.code == 0, done.err
    expected = list(map(labelled, read(FIXTURES / name, FILES[name])))
    assert list(map(labelled, read("o/a.json", FILES[name]))) == expected
    assert len(read_jsonl("o/a.json")) == len(expected)


def test_convert_loses_no_file(command):
    write("a.csv", "text,label\na,x\n")
    write("bad.csv", "text,label\na,x\n,y\n")
    write("old.json", "precious")
    for arguments, cause in [
        ("input=a.csv output=old.json", "force=true"),
        ("input=a.csv output=./a.csv force=true", "is the input"),
        ("input=bad.csv output=old.json force=true", "bad.csv, line 3"),
        ("input=a.csv", "output is not set"),
    ]:
        done = command("convert", *arguments.split())
        assert done.code == 1 and cause in done.err
    assert Path("old.json").read_text() == "precious"


def test_cache_lists_removes_and_prunes(command, train):
    assert readable_size(0) in command("cache").out
    train(*SMALL)
    train(*SMALL, "probe=cat", "control=random_encoder")
    store = FeatureStore(environment.cache_dir())
    listed = command("cache").out
    assert "0-2" in listed and "2, lexical" in listed and readable_size(store.size()) in listed
    key = next(line.split()[0] for line in listed.splitlines() if "random (seed 0)" in line)
    assert command("cache", f"remove={key}").code == 0
    assert key not in command("cache").out
    assert len(store.shards()) == 3
    assert command("cache", "remove=nothing").code == 1
    command("cache", "prune=true", "cache.budget_gb=0")
    assert not store.shards()
