"""One clear message, a non-zero exit, and no result."""

import json
from pathlib import Path

import pytest

from tests.support.reading import write

CASES = {
    "task=slr": "Did you mean srl? Valid: blimp, constituents, coref",
    "probe=tpo": "Valid: cat,",
    "tsak=srl": "Did you mean task?",
    "data.trian=x": "data.trian is not a setting. Did you mean train?",
    "task.columns.txt=x": "Did you mean text?",
    "head.hiden=3": "head.hiden is not a setting",
    "+data.foo=1": "data.foo is not a setting",
    "seed=abc": "seed: Value 'abc'",
    "seed=-1": "between 0 and",
    "seed=1,2": "--multirun",
    "precision=16": "auto, 32, bf16",
    "data.train=données": "two pairs of quotes",
    "probe=layer": "needs probe.layer=K",
    "probe=layer probe.layer=16": "layers 0 to 2",
    "probe=layer probe.layer=-1": "layers 0 to 2",
    "task=custom": "data.train=FILE",
    "task=morphology task.feature=Mood": "no targets",
    "data.dev=x": "need data.train",
    "data.limit=0": "at least 1",
    "data.train=absent.json": "absent.json: there is no such file",
    "data.train=bad.json": "bad.json, line 2: broken JSON",
    "data.train=bad.json data.encoding=klingon": "is unknown",
    "data.jiant_dir=absent": "no folder absent",
    "data=open": "PROBING_OFFLINE",
    "model.path=./absent": "no folder or file ./absent",
    "model.path=.": "no config.json",
    "model.max_length=9999": "at most 512",
    "recipe.learning_rate=0": "above 0",
    "head._target_=no.such.Head": "no.such.Head cannot be built",
    "head.hidden=-1": "cannot be built",
    "pooler._target_=torch.nn.Identity": "cannot be run",
    "recipe.clip_norm=inf": "finite",
    "head._target_=torch.nn.Identity": "where [2, 14] is due",
    "mdl.sizes=[8] mdl.fractions=[0.5]": "not both",
    "mdl.sizes=[64,16]": "must increase",
    "mdl.sizes=[]": "at least one cut",
    "mdl.sizes=[600,900]": "None of the MDL cuts",
    "mdl.fractions=[10,50]": "not percentages",
    "mdl.strict=true": "need cuts",
    "output_dir=bad.json": "another output_dir",
}


@pytest.mark.parametrize("overrides", CASES)
def test_message(train, monkeypatch, overrides):
    monkeypatch.setattr(
        "probing.models.model.Model.load", lambda *_: pytest.fail("a model was loaded")
    )
    write("bad.json", '{"text": "a"}\n{"text": \n')
    done = train("data=sample", *overrides.split())
    assert done.code == 1
    assert done.err.count("Error: ") == 1
    assert CASES[overrides] in done.err
    assert not list(Path().rglob("result.json"))


def test_a_users_option_with_a_built_in_name_is_not_ignored(train):
    write("mine/task/srl.yaml", "name: pos\n")
    done = train("task=srl", "--config-dir", "mine")
    assert done.code == 1
    assert "would be ignored" in done.err


def test_a_record_of_a_newer_format_is_kept(train):
    path = train("data=sample", "data.limit=20").folder / "result.json"
    path.write_text(content := json.dumps({"format": 2}))
    done = train("data=sample", "data.limit=20")
    assert (done.code, path.read_text()) == (1, content)
    assert "Upgrade" in done.err
