import sys
from pathlib import Path

import pytest

import probing
from probing.cli.composing import compose_settings
from probing.cli.reports import catalogue_of
from reproduction.__main__ import main
from reproduction.claims import CLAIMS, Check, verdict
from reproduction.evidence import Evidence, Quantity
from reproduction.page import write_page
from reproduction.published import COLUMNS, TABLE_2
from reproduction.sizes import SIZES


@pytest.mark.slow
def test_from_nothing_to_the_page(tiny_bert, monkeypatch):
    more = [
        "mdl_tasks=1",
        "precision=32",
        "tasks=[dependencies,tree_depth]",
        "overrides=['recipe.max_steps=8','recipe.warmup_steps=0']",
    ]
    monkeypatch.setattr(sys, "argv", ["", "--size=trial", f"--base={tiny_bert}", *more])
    main()
    root = Path("outputs/paper-trial")
    page = (root / "reproduction.md").read_text()
    assert "| *paper* | *93.0* | *−13.1* | *−15.7* | *−2.5* | *−3.9* | *+2.4* † |" in page
    assert "not run" not in page.split("## The claims")[0].lower()
    assert page.endswith("**Could not be tested:** 3 not run.\n")  # The trial has no Wikipedia.
    assert "| 2 epochs over 16 examples, at a rate of 0.0001 |" in page
    assert "the first 12 sentences of each split, so" in page and "`max_steps=8`" in page
    assert "| 12 / 12 / 12 | no |" in page
    assert (root / "reproduction/rsa.png").is_file()

    results = [x for x in probing.load_results(root) if x["control_name"] == "none"]
    rows = [x for x in results if x["kind"] == "edge"]
    f1 = {(x["mode"], x["model_label"]): x.get("test/f1") for x in rows if not x["is_mdl"]}
    bits = {x["model_label"]: x["mdl/codelength_bits"] for x in rows if x["is_mdl"]}
    base = tiny_bert.name
    evidence = Evidence(catalogue_of(root, base)[0])
    found = evidence.contrast(
        "dependencies", [("top", "Dep"), ("mix", "base")], [("top", "base"), ("lexical", "base")]
    )
    expected = f1["top", "Dep"] + f1["mix", base] - f1["top", base] - f1["lexical", base]
    assert found.value == pytest.approx(expected) and expected != 0
    assert (evidence.log_code_ratio("dependencies", "Dep").value > 0) == (bits["Dep"] < bits[base])
    assert f"| {bits[base] / bits['Dep']:.2f} |\n" in page
    assert evidence.rsa("MNLI", "sample")[0].value == pytest.approx(1, abs=0.01)
    trees = {(x["model_label"], x["layer"]): x for x in results if x["kind"] == "tree"}
    spearman = f"{100 * trees[base, 2]['test/spearman']:.1f}".replace("-", "−")
    assert f"Spearman | 2 | {spearman} (" in page

    probing.run_probe(
        tiny_bert, settings={"data": "sample", "recipe.max_steps": 1, "output_dir": root}
    )
    with pytest.raises(probing.ProbingError, match="mixes experiments"):
        write_page(root, base, Path("page.md"), "trial")


@pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)
def test_each_size_composes(size):
    assert compose_settings("study", ["base=a", "size=full", *size.study]).layerwise_tasks == 0
    for task, overrides in size.tuning.items():
        assert compose_settings("finetune", [f"downstream={task}", *overrides])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2, 3], "held"),
        ([2, 0.5, None], "held where the data decide"),
        ([2, 3, -2], "held in part"),
        ([2, -2], "failed"),
        ([0.5, None], "could not be tested"),
    ],
)
def test_a_verdict_needs_whole_intervals(values, expected):
    assert verdict([Check("", x and Quantity(x, 1), above=0) for x in values]) == expected


@pytest.mark.parametrize(("sign", "expected"), [(1, "held"), (-1, "failed")])
def test_the_claims_hold_in_the_papers_world_and_fail_in_its_mirror(sign, expected):
    class World:
        def contrast(self, task, added, taken):
            def change(mode, model):
                top = TABLE_2[task][COLUMNS.index(model)] / 100 * (model != "base")
                return top if mode == "top" else top / 4

            gap = sum(change(*x) for x in added) - sum(change(*x) for x in taken)
            is_mix = added[0][0] == "mix"
            return Quantity(gap - 0.05 if is_mix and sign < 0 else sign * gap, 0.001)

        def log_code_ratio(self, task, model):
            is_shorter = (model, task) == ("Dep", "dependencies")
            return Quantity(float(is_shorter == (sign > 0)), None)

        def rsa(self, model, text):
            fall = (0.4 if model == "Dep" else 0.2) + 0.1 * (text != "wikipedia")
            return [Quantity(sign * (1 - fall * (n / 12) ** 2), 0.001) for n in range(13)]

    assert [verdict(list(claim.checks(World()))) for claim in CLAIMS] == [expected] * 6
