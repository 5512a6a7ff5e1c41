"""The report's page: its layout, its terms, and what it makes of the user's text."""

import base64
import io
import re
import shutil
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import probing
from probing.reporting import opening
from probing.reporting.content import Claim, Section
from probing.reporting.table import Cell, Table
from probing.reporting.terms import TERMS, Glossary
from probing.reporting.writers import report_folder
from probing.reporting.writers.page import Image, page_html
from tests.reporting.browser import assert_fits, opened
from tests.reporting.support import assembled
from tests.support import vectors

PROMISES = Path(__file__).parents[1] / "promises"
CONTROLS = "\x00\x07\x1b\x7f\x9b\u200f\u202e\u2066"


def stored_report(name):
    shutil.copytree(PROMISES / name, ".", dirs_exist_ok=True)
    return assembled()


def undrawn_page(report):
    """Return the page with blank figures of the greatest width, since drawing takes seconds."""
    png = io.BytesIO()
    PIL.Image.new("1", (100, 1)).save(png, "png")
    blank = base64.b64encode(png.getvalue()).decode()
    return page_html(report, {part.name: Image(blank, 1100) for part in report.parts()})


def raw_controls(text):
    kinds = {character: unicodedata.category(character) for character in set(text) - set("\n\t")}
    return {character for character, kind in kinds.items() if kind in ("Cc", "Cf", "Cs")} - {
        "\ufeff"
    }


@pytest.mark.parametrize("name", ["chat-format-1", "format-1-with-edits"])
def test_each_term_is_explained_beside_its_first_use(name):
    page = undrawn_page(stored_report(name)).partition("</h1>")[2]
    # A fold explains its own terms, and the links to the sections are no text to understand.
    visible = re.sub(
        r"<details>.*?</details>|<nav>.*?</nav>|<code>.*?</code>", "", page, flags=re.S
    )
    explained, last_text = [], ""
    for text, terms in re.findall(r'(.*?)<dl class="terms">(.*?)</dl>', visible, flags=re.S):
        explained += re.findall("<dt>(.*?):</dt>", terms)
        last_text = re.sub("<[^>]*>", " ", re.sub("<table.*?</table>", "", text, flags=re.S))
        for word in ("probe", "layer", "block", "F1", "AUROC", "RSA", "CKA", "bits per token"):
            assert word in explained or not re.search(rf"\b{word}\b", last_text), word
    assert len(explained) == len(set(explained)) > 15


def test_every_terms_pattern_finds_whole_words_only():
    (layer,) = (term for term in TERMS if term.name == "layer")
    assert layer.occurs_in("at Layers 1-2") and not layer.occurs_in("a player, layerwise")


def test_a_run_s_name_brings_up_only_the_terms_that_it_has():
    terms = Glossary().first_used_in("x / layerwise / ridge")
    assert [term.name for term in terms] == ["layerwise", "ridge"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chat-format-1", "format-1-with-edits"])
def test_every_kind_of_table_fits_also_with_many_layers_and_long_names(name):
    report = stored_report(name)
    long_name = "an_organisation/" + "AVeryLongModelNameWithoutAnyBreak" * 3
    claims = [
        Claim(long_name, task, task, layer, opening.WEAKENED, "−88.8")
        for task in ("pos", long_name)
        for layer in range(81)
    ]
    number = Cell("−12.3", "−15.0 to −10.1; layer 12; not shown to beat the majority")
    models = [f"{long_name}-{step}: change (points)" for step in range(30)]
    tables = [
        Table("many", "Many models", "", ["task", *models], [[Cell(long_name), *[number] * 30]]),
        Table(
            "texts", "Texts", "", list("abcdefghijkl"), [[Cell(long_name)] * 12], text_columns=12
        ),
    ]
    wide = replace(
        report,
        title=long_name,
        overview=opening.overview(claims, [long_name]),
        sections=[*report.sections, Section("Wide", tables, [long_name])],
    )
    Path("page.html").write_text(undrawn_page(wide), encoding="utf-8")
    with opened(Path("page.html")) as page:
        assert_fits(page)
        assert page.locator("#overview .tile").count() == len(claims)
        assert set(models) <= set(page.locator("th").all_inner_texts())


@pytest.mark.slow
def test_no_control_character_reaches_the_page_the_latex_or_a_notebook():
    values = np.random.default_rng(0).normal(size=(2, 200, 4)).astype(np.float32)
    settings = vectors.given(values, np.arange(200) % 2) | {"head": "ridge"}
    marked = f"a{CONTROLS}z"
    names = {"model.label": marked, "task.label": marked}
    result = probing.run_probe(None, "custom", "layerwise", settings | names)

    report = assembled()
    report_folder.write(report, Path("report"))
    texts = {path.name: path.read_text("utf-8") for path in Path("report").rglob("*.tex")}
    texts["page"] = Path("report/index.html").read_text("utf-8")
    texts["notebook"] = result._repr_html_()
    texts["rows"] = probing.load_results()._repr_html_()
    assert {name: raw_controls(text) for name, text in texts.items() if raw_controls(text)} == {}
    shown = ascii(marked)[1:-1]
    assert shown in texts["page"] and shown in texts["notebook"]
    assert not any("font" in caution for caution in report.cautions)
