"""Tables in memory read as their CSV files do."""

import subprocess
import sys
from datetime import date
from decimal import Decimal
from uuid import UUID

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from probing.data.options import DataOptions
from probing.data.probe_corpus import load_corpus, read_rows
from probing.data.task import Columns, Task
from probing.errors import ProbingError
from probing.terminal import Notes

COLUMNS = {
    "text": [f' café,  "number"\n{n}' for n in range(40)],
    "label": ["no", "yes"] * 20,
    "group": [n // 2 for n in range(40)],
}


def load(frame, task=None):
    data = DataOptions(train="data")
    return load_corpus(task or Task(), data, Notes(silent=True), frames={"data": frame})


def of_csv(columns, task=None):
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    return load_corpus(task or Task(), DataOptions(train="t.csv"), Notes(silent=True))


def rows(frame, task=None):
    return read_rows(task or Task(), "data", None, Notes(silent=True), {"data": frame})


def dataset():
    features = {"label": datasets.ClassLabel(names=["yes", "no"])}
    reverse = {name: cells[::-1] for name, cells in (COLUMNS | {"label": [1, 0] * 20}).items()}
    labelled = datasets.Dataset.from_dict(reverse).cast_column("label", features["label"])
    return labelled.select(range(39, -1, -1)).with_format("numpy")


def odd_pandas():
    frame = pd.DataFrame(COLUMNS, index=[7, "x"] * 20)
    frame[3], frame["vector"] = object(), list(np.ones((40, 2)))
    return frame.astype({"label": "category", "group": "float32", "text": "string[pyarrow]"})


FRAMES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "odd pandas": odd_pandas,
    "named index": lambda: pd.DataFrame(COLUMNS).set_index(["group", "label"]),
    "polars": lambda: pl.DataFrame(COLUMNS).with_columns(pl.col("label").cast(pl.Categorical)),
    "odd polars": lambda: pl.DataFrame(COLUMNS | {"thing": [object()] * 40}),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
    "mixed types": lambda: (
        COLUMNS | {"group": [n // 2 if n % 2 else str(n // 2) for n in range(40)]}
    ),
    "arrow": lambda: pa.table(COLUMNS | {"label": pa.array(COLUMNS["label"]).dictionary_encode()}),
    "dataset": dataset,
    "lists": lambda: COLUMNS | {0: None},
    "arrays": lambda: {name: np.array(cells) for name, cells in COLUMNS.items()},
    "numpy scalars": lambda: {name: list(np.array(cells)) for name, cells in COLUMNS.items()},
    "records": lambda: pd.DataFrame(COLUMNS).to_dict("records"),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_the_same_rows_have_the_same_fingerprint(kind):
    corpus = load(FRAMES[kind]())
    assert corpus.fingerprint == of_csv(COLUMNS).fingerprint
    assert (corpus.rows, corpus.is_grouped, corpus.labels) == (40, True, ["no", "yes"])


@pytest.mark.parametrize(
    "make", [dict, pd.DataFrame, pl.DataFrame, pa.table, datasets.Dataset.from_dict]
)
def test_float32_numbers_are_read_as_they_print(make):
    columns = COLUMNS | {"label": np.arange(40, dtype=np.float32) / 10}
    task = Task(objective="regression")
    assert load(make(columns), task).fingerprint == of_csv(columns, task).fingerprint


def test_spans_lists_of_labels_and_numbered_columns():
    frame = pd.DataFrame([["a b c", np.array(["x", "y"]), (np.int64(1), 2)]])
    (example,) = rows(frame, Task(columns=Columns(text="0", label="1", span="2")))
    assert [(t.span1, t.labels) for t in example.targets] == [((1, 2), ("x", "y"))]


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        ([Decimal("0.10"), Decimal(2)], [("0.1",), ("2",)]),
        ([date(2020, 1, 2), None], [("2020-01-02",), ()]),
        ([UUID(int=1), None], [(str(UUID(int=1)),), ()]),
        ([["a", "b"], "cd"], [("a", "b"), ("cd",)]),
        (torch.tensor([0.1, 2]), [("0.1",), ("2",)]),
        ([True, False], [("True",), ("False",)]),
        ([2**60 + 1, np.nan], [(str(2**60 + 1),), ()]),
        (np.array([["a", "b"], ["c", "d"]]), [("a", "b"), ("c", "d")]),
    ],
)
def test_cells_of_other_types(column, labels):
    examples = rows({"text": ["one", "two"], "label": column})
    assert [example.targets[0].labels for example in examples] == labels


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_split_column_is_found_by_its_cells(make):
    frame = make({"text": ["a", "b"], "label": ["x", "y"], "part": ["train", "test"]})
    assert [example.split for example in rows(frame)] == ["train", "test"]


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT])
def test_a_missing_label_is_left_out_and_a_missing_text_is_refused(missing):
    frame = pd.DataFrame(COLUMNS, dtype=object, index=range(100, 140))
    frame.loc[102, "label"] = missing
    assert sum(split.targets for split in load(frame).splits.values()) == 39
    frame.loc[103, "text"] = missing
    with pytest.raises(ProbingError, match=r"^data, row 4:.*'text'.*None"):
        load(frame)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: np.zeros((2, 2)), "ndarray"),
        (lambda: None, "NoneType"),
        (lambda: pl.LazyFrame(COLUMNS), "collect"),
        (lambda: datasets.DatasetDict(train=dataset()), "DatasetDict"),
        (lambda: {"text": ["a"], "label": [None]}, "row 1.*task.columns.label"),
        (lambda: ["a text"], "row 1.*'a text'"),
        (list, "no rows"),
        (lambda: pd.DataFrame(COLUMNS)[:0], "no rows"),
        (lambda: {"text": "ab", "label": "xy"}, "'text'"),
        (lambda: pd.DataFrame(COLUMNS).to_dict(), "'text'"),
        (lambda: {"text": ["a", "b"], "label": ["x", object()]}, "'label'"),
        (lambda: {"text": ["a", "b"], "label": ["x"]}, "'text': 2, 'label': 1"),
        (lambda: {"review": ["a"], "label": ["x"]}, "task.columns.text=NAME.*review"),
        (lambda: {"text": [b"a"], "label": ["x"]}, "row 1: 'text' is b'a'"),
        (
            lambda: pd.DataFrame([["a", "b", "x"]], columns=["text", "text", "label"]),
            "task.columns.text",
        ),
    ],
)
def test_what_is_no_table(make, cause):
    with pytest.raises(ProbingError, match=f"^data.*{cause}"):
        load(make())


def test_a_number_is_refused_with_its_row():
    with pytest.raises(ProbingError, match=r"^data, row 2:.*'inf'"):
        load({"text": ["a", "b"], "label": [1, np.inf]}, Task(objective="regression"))


def test_a_frame_for_transfer_and_one_without_labels():
    frames = {"data": COLUMNS, "other": [{"text": f"new {x}", "label": x} for x in ("no", "yes")]}
    corpus = load_corpus(Task(), DataOptions(train="data"), Notes(silent=True), ["other"], frames)
    assert corpus.transfer["other"].label_counts == {"no": 1, "yes": 1}
    (example,) = rows({"premise": ["a "], "hypothesis": ["b"]}, Task(columns=Columns(label="y")))
    assert (example.texts, example.targets[0].labels) == (("a ", "b"), ())


def test_reading_imports_no_slow_library():
    slow = {"torch", "sklearn", "scipy", "pandas", "polars", "datasets"}
    slow |= {"pyarrow", "python_calamine"}
    code = f"import sys, probing.data.probe_corpus; print(sorted({slow} & sys.modules.keys()))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[]"
