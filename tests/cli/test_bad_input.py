"""One clear message, a non-zero exit, and no result."""

import json
from pathlib import Path

import pytest

from tests.support.reading import write

# Each mistake, and what its message must name: the key, the file, or the way to mend it.
CASES = {
    "task=slr": "srl?",
    "probe=tpo": "cat, cumulative",
    "tsak=srl": "task?",
    "data.trian=x": "train?",
    "task.columns.txt=x": "text?",
    "head.hiden=3": "head.hiden",
    "+data.foo=1": "data.foo",
    "seed=abc": "seed",
    "seed=-1": "seed=-1",
    "seed=1,2": "--multirun",
    "precision=16": "auto, 32, bf16",
    "data.train=données": "key='value'",
    "probe=layer": "probe.layer=K",
    "probe=layer probe.layer=16": "0 to 2",
    "probe=layer probe.layer=-1": "0 to 2",
    "task=custom": "data.train=FILE",
    "task=morphology task.feature=Mood": "no targets",
    "data.dev=x": "data.train",
    "data.limit=0": "data.limit",
    "data.train=absent.json": "absent.json",
    "data.train=bad.json": "bad.json, line 2",
    "data.train=bad.json data.encoding=klingon": "klingon",
    "data.jiant_dir=absent": "absent",
    "data=open": "PROBING_OFFLINE",
    "model.path=./absent": "./absent",
    "model.path=.": "config.json",
    "model.max_length=9999": "512",
    "recipe.learning_rate=0": "recipe.learning_rate",
    "head._target_=no.such.Head": "no.such.Head",
    "head.hidden=-1": "docs/python.md",
    "pooler._target_=torch.nn.Identity": "pooler",
    "recipe.clip_norm=inf": "recipe.clip_norm",
    "head._target_=torch.nn.Identity": "[2, ",
    "mdl.sizes=[8] mdl.fractions=[0.5]": "mdl.fractions",
    "mdl.sizes=[64,16]": "mdl.sizes",
    "mdl.sizes=[]": "mdl.sizes",
    "mdl.sizes=[600,900]": "mdl.sizes",
    "mdl.fractions=[10,50]": "mdl.fractions",
    "mdl.strict=true": "mdl=voita",
    "output_dir=bad.json": "output_dir",
}


@pytest.mark.parametrize("overrides", CASES)
def test_message(train, monkeypatch, overrides):
    monkeypatch.setattr(
        "probing.models.model.Model.load", lambda *_: pytest.fail("a model was loaded")
    )
    write("bad.json", '{"text": "a"}\n{"text": \n')
    done = train("data=sample", "data.limit=20", *overrides.split())
    assert done.code == 1
    assert done.err.count("Error: ") == 1
    assert CASES[overrides] in done.err.split("Error: ")[1]
    assert not list(Path().rglob("result.json"))


def test_a_record_of_a_newer_format_is_kept(train):
    path = train("data=sample", "data.limit=20", "recipe.max_steps=1").folder / "result.json"
    path.write_text(content := json.dumps({"format": 2}))
    done = train("data=sample", "data.limit=20", "recipe.max_steps=1")
    assert (done.code, path.read_text()) == (1, content)
    assert "Upgrade" in done.err
