"""Tables, curves and sentences in terminals of any width and encoding."""

import io
import sys
from pathlib import Path

import pytest

from probing import terminal
from probing.metrics.behaviour import BITS
from probing.metrics.metric import F1
from probing.metrics.outcomes import MCC, R2
from probing.metrics.units import Quantity
from probing.pipeline import find_runs
from probing.reporting.curves import draw_curve
from probing.reporting.summary import summarize
from probing.reporting.writers.terminal import print_summary
from probing.runs.sweep import Sweep

STORED = Path(__file__).parents[1] / "promises" / "format-1-with-edits"
PERCENT = Quantity.of(F1)


@pytest.fixture
def screen(monkeypatch):
    """Return a function that gives the lines which a call prints in a terminal."""

    def shown(call, columns=80, encoding="utf-8", is_terminal=True):
        stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(terminal.results, "_width", columns)
            patch.setattr(terminal.results, "_force_terminal", is_terminal)
            call()
        return stream.buffer.getvalue().decode(encoding).splitlines()

    return shown


@pytest.mark.parametrize(("columns", "encoding"), [(80, "utf-8"), (120, "utf-8"), (80, "ascii")])
def test_every_kind_of_run_fits_the_terminal(screen, sample_as_real_text, columns, encoding):
    runs = find_runs(STORED).runs
    assert len({run.result.kind for run in runs}) >= 4
    for run in runs:
        lines = screen(lambda run=run: print_summary(summarize(run), []), columns, encoding)
        # A command or a path is never broken.
        too_long = [line for line in lines if len(line) > columns and "/" not in line]
        assert [line for line in too_long if " -m probing." not in line] == []
        assert "\\u" not in "".join(lines)


def test_a_pipe_gets_each_paragraph_on_one_line(screen):
    text = "word " * 40 + "end"
    assert screen(lambda: terminal.results.say(text), is_terminal=False) == [text]
    wrapped = screen(lambda: terminal.results.say(f"{text}\n  {text}"))
    assert " ".join(wrapped[:-1]) == text and wrapped[-1] == f"  {text}"


def test_a_wide_table_is_printed_in_parts_with_every_number_whole(screen):
    header = ["layer", *(f"head {head}" for head in range(32))]
    numbers = [f"{head}.125" for head in range(32)]
    lines = screen(lambda: terminal.print_table(header, [["7", *numbers]]))
    rows = [line.split() for line in lines if ".125" in line]
    assert len(rows) > 1 and max(map(len, lines)) <= 80
    assert {row[0] for row in rows} == {"7"}
    assert [number for row in rows for number in row[1:]] == numbers


def test_a_users_text_stays_text_and_columns_stay_aligned_in_ascii(screen):
    rows = [["[red]é\x1b[2J", "end"], ["plain", "end"]]
    lines = screen(lambda: terminal.print_table(["label", "last"], rows), encoding="ascii")
    first, second = (line for line in lines if "end" in line)
    assert "[red]\\xe9\\x1b[2J" in first and first.index("end") == second.index("end")


@pytest.mark.parametrize(
    ("metric", "value", "heading", "amount"),
    [
        (F1, 0.91234, "F1 (%)", "91.2%"),
        (MCC, -0.0001, "MCC", "0.000"),
        (R2, -1.5, "R²", "-1.500"),
        (BITS, 6.4251, "loss (bits per token)", "6.425 bits per token"),
        (F1, None, "F1 (%)", "undefined"),
    ],
)
def test_a_score_has_its_unit(metric, value, heading, amount):
    quantity = Quantity.of(metric)
    assert (quantity.heading, quantity.amount(value)) == (heading, amount)


def dots(curve):
    return [cell.text.find("●") for cell in curve.cells]


def test_a_curve_far_from_zero_fills_its_column_and_states_its_scale():
    curve = draw_curve(PERCENT, [0.90, 0.96, None, 0.92], [None] * 4)
    assert dots(curve) == [0, 23, -1, 8]
    assert curve.heading.split() == ["90.0", "96.0"] and "90.0 to 96.0%" in curve.legend


def test_noise_is_not_drawn_as_a_shape():
    scores = [0.70, 0.71, 0.69]
    noisy = dots(draw_curve(PERCENT, scores, [[score - 0.1, score + 0.1] for score in scores]))
    flat = dots(draw_curve(PERCENT, [0.9990, 0.9995, 1.0], [None] * 3))
    assert max(noisy) - min(noisy) <= 3 and max(flat) - min(flat) <= 1


def test_jobs_that_share_a_folder_print_a_note_once_and_all_keep_it(tmp_path, capsys):
    jobs = [terminal.Notes(is_new=Sweep(tmp_path).is_first_to_say) for _ in range(3)]
    for number, notes in enumerate(jobs):
        notes.add("kind", "the same")
        notes.add("kind", f"only job {number}")
    printed = capsys.readouterr().err
    assert printed.count("the same") == 1 and printed.count("only job") == 3
    assert [len(notes.entries) for notes in jobs] == [2, 2, 2]
