"""examples/norms is an analysis from outside the package: one file, and one YAML."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import probing
from probing.data.sample.examples import sample_splits
from probing.data.task import Task
from tests.support.messages import job_counts, lines_with
from tests.support.models import save_tiny
from tests.support.wandb_runs import offline_runs

EXAMPLE = Path(__file__).parents[2] / "examples/norms"
USUAL = ("analysis=norms", "task=pos", "data=sample", "data.limit=10", "--config-dir", EXAMPLE)


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)


@pytest.mark.slow
def test_it_is_swept_resumed_logged_listed_and_reported(train, command):
    sweep = ("analysis.layer=0,2", "logger=wandb", *USUAL, "-m")
    assert job_counts(train(*sweep).out) == {"done": 2}
    rows = {x["analysis.layer"]: x for x in probing.load_results(analyses=["norms.Norms"])}
    assert [run.summary["test/norm"] for run in offline_runs()] == [
        rows[layer]["test/norm"] for layer in (0, 2)
    ]
    assert {run.job_type for run in offline_runs()} == {"norms"}
    assert rows[0]["condition"] != rows[2]["condition"]

    shutil.rmtree(rows[2]["folder"])
    assert job_counts(train(*sweep).out) == {"stored": 1, "done": 1}

    assert command("report", "logger=none", "analyses=[norms.Norms]").code == 0
    page = Path("outputs/report/index.html").read_text()
    assert "layer 2 / seed 0" in page and f"{rows[2]['test/norm']:.4g}" in page


@pytest.mark.parametrize("kind", ["bert", "gpt_neox"])
def test_its_vectors_are_the_models_own(train, kind):
    folder = save_tiny("model", kind)
    model = transformers.AutoModel.from_pretrained(folder).eval()
    tokenizer, norms = transformers.AutoTokenizer.from_pretrained(folder), []
    for example in sample_splits(Task("pos"))["dev"][:10]:
        encoded = tokenizer(list(example.words), is_split_into_words=True)
        with torch.no_grad():
            layer = model(
                torch.tensor([encoded.input_ids]), output_hidden_states=True
            ).hidden_states[1]
        for word in range(len(example.words)):
            norms.append(layer[0, slice(*encoded.word_to_tokens(word))].mean(dim=0).norm())
    found = train("model.path=model", "analysis.layer=1", *USUAL).record["norms"]["dev"]
    assert found == pytest.approx(np.mean(norms), rel=1e-3)


@pytest.mark.slow
def test_a_record_names_no_code_to_run(train, command):
    assert train(*USUAL).code == train("data=sample", "data.limit=10").code == 0
    with pytest.warns(match=r"'norms'.*analyses="):
        assert [row["kind"] for row in probing.load_results()] == ["edge"]
    done = command("report", "logger=none")
    (left_out,) = lines_with("'norms'", done.out)
    assert done.code == 0 and "result.json" in left_out and "analyses=" in left_out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("analysis._target_=builtins.dict", r"builtins\.dict.*CustomAnalysis"),
        ("analysis._target_=norms.Absent", r"norms\.Absent.*docs/python\.md"),
        ("analysis.layer=9", r"\b0\D+2\D+9\b"),
    ],
)
def test_mistakes_get_a_message(train, override, message):
    done = train(override, *USUAL)
    assert done.code == 1 and re.search(message, done.err.split("Error: ", 1)[1]), done.err
