"""Tell a missing label from a label that only looks like one."""

from collections.abc import Collection

from probing.errors import quoted

# What R, pandas, spreadsheets and databases write for a missing value.
_PLACEHOLDERS = frozenset(
    {"NA", "na", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>", "\\N"}
    | {"NaN", "nan", "NAN", "NULL", "Null", "null", "None"}
)
_SPREADSHEET_ERRORS = frozenset({"#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"})
_SIGNS = frozenset({"-", "?"})
# None of these can be a number, so a regression need not ask.
_PLACEHOLDERS_FOR_NUMBERS = frozenset(map(str.casefold, {*_PLACEHOLDERS, *_SIGNS, "."}))

LEFT_OUT = "{n} rows are left out, because their label is blank or missing."


def is_missing(label: str, missing_labels: Collection[str] | None, is_regression: bool) -> bool:
    """Tell whether a label that is not blank stands for a missing value."""
    if missing_labels is not None:
        return any(label.casefold() == missing.casefold() for missing in missing_labels)
    return is_regression and label.casefold() in _PLACEHOLDERS_FOR_NUMBERS


def placeholders_among(labels: Collection[str]) -> list[str]:
    """Return the labels of which only the user can say if they are classes or missing values."""
    placeholders = set(labels) & (_PLACEHOLDERS | _SPREADSHEET_ERRORS)
    others = set(labels) - placeholders - _SIGNS - {""}
    # Beside other signs, as in `+` and `-` or among punctuation tags, these are classes.
    if others and all(any(map(str.isalnum, label)) for label in others):
        placeholders |= _SIGNS.intersection(labels)
    return sorted(placeholders)


def question(placeholders: Collection[str], key: str) -> str:
    """Return the message that asks whether these labels are classes or missing values.

    `key` is the config key under which the user answers, such as `task.columns`.
    """
    listed = ",".join(f"'{label}'" for label in placeholders)
    return (
        f"the label {' or '.join(map(quoted, placeholders))} may be a class or a missing value. "
        f'To leave it out, set "{key}.missing_labels=[{listed}]". '
        f"To read it as a class, set '{key}.missing_labels=[]'."
    )
