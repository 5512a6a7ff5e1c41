"""Open a table that is held in memory. Its library is told by its type, and never imported."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from probing.data.example import FrameName
from probing.data.reading import Reading
from probing.data.tables.columns import Schema, Table
from probing.data.tables.rows import unknown_names
from probing.data.tables.split_column import may_give_splits
from probing.errors import ProbingError, file_error, first_line, quoted

_Columns = tuple[list[str], Callable[[int], Any]]
"""The names, and a way to get one column. The unused ones may hold images or vectors."""

_KINDS = (
    "a pandas or polars DataFrame, a pyarrow Table, a datasets.Dataset, a list of dicts or a "
    "dict of columns"
)
_HINTS = {
    "LazyFrame": " Call its collect() first.",
    "Series": " Call its to_frame() first.",
    "DatasetDict": " Choose one of its splits.",
    "IterableDataset": " Load it without streaming.",
}


def open_frame(key: str, frame: object, schema: Schema, reading: Reading) -> Table:
    """A row's line is its number, from 1."""
    source = FrameName(key)
    names, column = _columns(source, frame)
    if not schema.fits(names):
        raise unknown_names(source, None, [names], schema, reading)
    used = {}
    wanted = list(schema.roles(source, None, names).values())
    if "split" not in schema.given:
        first_row = _first_row(source, frame)
        wanted += [at for at, name in enumerate(names) if may_give_splits(name, first_row[at])]
    for at in dict.fromkeys(wanted):
        try:
            used[at] = _cells(column(at))
        except ProbingError:
            raise
        except Exception as error:  # Each library has errors of its own.
            cause = f"the column {quoted(names[at])} cannot be read ({first_line(error)})."
            raise file_error(source, None, f"{cause} Give it strings or numbers.") from error
    lengths = {names[at]: len(cells) for at, cells in used.items()}
    if len(set(lengths.values())) > 1:
        cause = f"its columns differ in length: {lengths}. Give each a value for every row."
        raise file_error(source, None, cause)
    if not (length := max(lengths.values())):
        raise file_error(source, None, "it has no rows. Give a table that holds examples.")
    columns = [used.get(at) or [None] * length for at in range(len(names))]
    return Table(source, None, names, enumerate(zip(*columns, strict=True), 1))


def _first_row(source: FrameName, frame: Any) -> list[object]:
    """A cell that cannot be read is None, since a column without a role may hold anything."""
    is_dataset = "datasets.Dataset" in _type_names(frame)
    names, column = _columns(source, frame.take(min(len(frame), 1)) if is_dataset else frame)
    cells: list[object] = [None] * len(names)
    for at in range(len(names)):
        with suppress(Exception):  # Each library has errors of its own.
            cells[at] = _cells(column(at)[:1])[0]
    return cells


def _type_names(frame: object) -> set[str]:
    return {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(frame).__mro__}


def _columns(source: FrameName, frame: Any) -> _Columns:
    types = _type_names(frame)
    if "pandas.DataFrame" in types:
        return _of_pandas(frame)
    if "polars.DataFrame" in types:
        return frame.columns, frame.to_series
    if types & {"pyarrow.Table", "pyarrow.RecordBatch"}:
        return frame.schema.names, frame.column
    if "datasets.Dataset" in types:
        return frame.column_names, lambda at: _of_dataset(frame, frame.column_names[at])
    name = type(frame).__name__
    if isinstance(frame, Mapping) and name not in _HINTS:
        return list(map(str, frame)), list(frame.values()).__getitem__
    if isinstance(frame, list | tuple):
        return _of_records(source, frame)
    cause = f"this is of the type {name}, where {_KINDS} is needed.{_HINTS.get(name, '')}"
    raise file_error(source, None, cause)


def _of_pandas(frame: Any) -> _Columns:
    """An index with a name is a column too, as it is after `set_index`."""
    names, index = list(map(str, frame.columns)), frame.index
    levels = [at for at, x in enumerate(index.names) if x is not None and str(x) not in names]

    def column(at: int) -> Any:
        if at < len(names):
            return frame.iloc[:, at]
        return index.get_level_values(index.names[levels[at - len(names)]])

    return names + [str(index.names[at]) for at in levels], column


def _of_dataset(dataset: Any, name: str) -> list[object]:
    """A ClassLabel's numbers become its names. Its -1, for a row without a label, is a blank."""
    cells = _cells(dataset.select_columns([name]).with_format("arrow")[:].column(0))
    feature = dataset.features[name]
    classes = getattr(getattr(feature, "feature", feature), "names", None)
    if classes is None:
        return cells

    def class_name(cell: Any) -> object:
        if isinstance(cell, list):
            return [class_name(part) for part in cell]
        return None if cell is None or cell < 0 else classes[cell]

    return [class_name(cell) for cell in cells]


def _of_records(source: FrameName, records: Sequence[Any]) -> _Columns:
    if not records:
        raise file_error(source, None, "it has no rows. Give a table that holds examples.")
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            cause = f"this is not a dict, but {quoted(record)}."
            raise source.error(number, f"{cause} Write each row as {{'text': ..., 'label': ...}}.")
    keys = list(dict.fromkeys(key for record in records for key in record))
    return list(map(str, keys)), lambda at: [record.get(keys[at]) for record in records]


def _cells(column: Any) -> list[object]:
    """As JSON would hold them."""
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            cells = getattr(column, method)()
            break
    else:
        cells = column
    if isinstance(cells, str | bytes) or not isinstance(cells, Sequence):
        raise TypeError(f"it is {quoted(column)}, not a list with a value for each row")
    kind = str(getattr(column, "dtype", None) or getattr(column, "type", "")).lower()
    if kind in ("float32", "float", "float[pyarrow]"):
        cells = [np.float32(x) if isinstance(x, float) else x for x in cells]
    return [cell if type(cell) is str else _plain(cell) for cell in cells]


def _plain(cell: object) -> object:
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, np.floating | Decimal):
        return float(str(cell))  # A float32's 0.1 is 0.1, as in its CSV file.
    if isinstance(cell, datetime.date | np.datetime64 | UUID):
        return str(cell)
    if isinstance(cell, np.generic) or (isinstance(cell, np.ndarray) and not cell.ndim):
        return cell.item()
    if isinstance(cell, list | tuple | np.ndarray):
        return list(map(_plain, cell))
    return cell
