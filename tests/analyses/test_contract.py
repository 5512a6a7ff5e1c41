"""What every analysis must do. The built-in ones come from the registry, with their examples."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

import probing
from probing import registry
from probing.cli.composing import compose_settings
from probing.pipeline import with_custom
from probing.reporting.summary import summarize
from probing.runs import record as records
from probing.runs.result import as_record
from tests.analyses.test_custom import EXAMPLE, USUAL
from tests.support.messages import ending_of
from tests.support.models import save_tiny

CASES = {
    folder: [registration.command.name, *registration.example.split()]
    for folder, registration in registry.registrations().items()
}
CASES["a user's own"] = ["train", *map(str, USUAL)]

# One process serves all the cases, since most of its time goes to starting it.
RUN_EACH_LINE = """
import json, sys
from probing.__main__ import main
for line in sys.stdin:
    sys.argv[1:] = json.loads(line)
    main()
    print("END", "with torch" if "torch" in sys.modules else "without torch", flush=True)
"""


@pytest.fixture(scope="module")
def run_in_fresh_process(tmp_path_factory):
    """Return a function that runs a command in a process which has not imported torch."""
    script = f"import sys; sys.path.insert(0, {str(EXAMPLE)!r})\n{RUN_EACH_LINE}"
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=tmp_path_factory.mktemp("elsewhere"),
    ) as process:

        def run(*words):
            print(json.dumps(words), file=process.stdin, flush=True)
            output = ""
            for line in process.stdout:
                output += line
                if line.startswith("END"):
                    break
            return output

        yield run


@pytest.mark.parametrize("case", CASES)
def test_the_contract(case, command, tiny_bert, monkeypatch, run_in_fresh_process):
    monkeypatch.syspath_prepend(EXAMPLE)
    name, *overrides = CASES[case]
    model, registration = tiny_bert, registry.registrations().get(case)
    if registration and registration.example_has_language_head:
        model = save_tiny(Path.cwd() / "model", model_class=transformers.AutoModelForMaskedLM)
    usual = [f"model.path={model}", "precision=32", f"output_dir={Path.cwd()}/outputs"]
    overrides = [*usual, *overrides]
    done = command("__main__", name, "logger=csv", *overrides)
    analyses = {analysis.kind: analysis for analysis in with_custom(["norms.Norms"])}
    run = records.load(done.folder, analyses[done.record["kind"]].result)
    result = run.result

    assert {"format": 1, "files": run.record["files"]} | as_record(result) == run.record
    assert result.identity().name == result.run_id and done.folder.name.endswith(result.run_id)
    assert summarize(run).scores.values and probing.load_results(analyses=["norms.Norms"])

    ending = ending_of(done.out)
    assert ending.answer == " ".join(summarize(run).findings) and ending.answer.endswith(".")
    next_settings = compose_settings(registry.commands()[ending.command].config_name, ending.words)
    assert next_settings.output_dir == result.config.output_dir
    assert next_settings.logger.name == "csv"

    loaded = probing.load_result(done.folder, analyses=["norms.Norms"])
    assert loaded.record == run.record and loaded.table()
    if case == "repair":  # Its example gives one model twice, so no candidate is scored.
        with pytest.raises(probing.ProbingError, match="nothing to draw: same weights"):
            loaded.plot()
    else:
        assert loaded.plot().axes

    # Settings that cannot move a result name the same run, and finding it needs no torch.
    elsewhere = ["logger=none", "model.label=other", "trainer.threads=1"]
    shown = run_in_fresh_process(name, *elsewhere, *overrides)
    assert result.run_id in shown and shown.endswith("END without torch\n")
    assert ending_of(shown.removesuffix("END without torch\n")).command == ending.command

    for key in ("cost", "data", "fingerprints"):
        (done.folder / "result.json").write_text(json.dumps(run.record | {key: {}}))
        with pytest.warns(match=r"result\.json"):
            assert probing.load_results(analyses=["norms.Norms"]) == []


@pytest.mark.parametrize("name", registry.commands())
def test_every_command_has_help_that_needs_no_torch(name, run_in_fresh_process):
    shown = run_in_fresh_process(name, "--help")
    assert f"probing {name}" in shown and shown.endswith("END without torch\n")


def test_an_unknown_command_is_refused_with_the_list_of_commands(command):
    done = command("__main__", "trian")
    assert done.code and all(name in done.out for name in registry.commands())


def test_another_headline_chooses_the_probe_and_fills_the_report(train, command):
    small = ("data=sample", "data.limit=40", "recipe.max_steps=30", "recipe.check_every=10")
    record = train("task=pos", "task.metric=accuracy", "probe=top", *small).record
    history, scores = record["training"]["history"], record["metrics"]
    assert record["scoring"]["chosen_by"] == "accuracy"
    assert scores["dev"]["accuracy"] == max(point["dev/accuracy"] for point in history)
    assert command("report", "logger=none").code == 0
    table = Path("outputs/report/tables/scores_top.csv").read_text()
    assert f",accuracy,test,,1,{scores['test']['accuracy']}," in table
