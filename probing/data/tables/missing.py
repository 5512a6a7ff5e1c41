"""Tell a missing label from a label that only looks like one."""

from collections.abc import Collection

from probing.errors import quoted

# What R, pandas, spreadsheets and databases write for a missing value.
_PLACEHOLDERS = frozenset(
    {"NA", "na", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>", "\\N"}
    | {"NaN", "nan", "NAN", "NULL", "Null", "null", "None"}
)
# These are common as classes, but none of them can be a number.
_PLACEHOLDERS_FOR_NUMBERS = frozenset(map(str.casefold, {*_PLACEHOLDERS, "-", "?", "."}))

LEFT_OUT = "{n} rows are left out, because their label is blank or missing."


def is_missing(label: str, missing_labels: Collection[str] | None, is_regression: bool) -> bool:
    """Whether a label that is not blank stands for a missing value."""
    if missing_labels is not None:
        return any(label.casefold() == missing.casefold() for missing in missing_labels)
    return is_regression and label.casefold() in _PLACEHOLDERS_FOR_NUMBERS


def is_placeholder(label: str) -> bool:
    """Whether only the user can say if this is a class or a missing value."""
    return label in _PLACEHOLDERS


def question(placeholders: Collection[str], key: str) -> str:
    """The cause for an error that asks the user. `key` is the prefix of the column keys."""
    listed = ",".join(f"'{label}'" for label in placeholders)
    return (
        f"the label {' or '.join(map(quoted, placeholders))} may be a class or a missing value. "
        f'To leave it out, set "{key}.missing_labels=[{listed}]". '
        f"To read it as a class, set '{key}.missing_labels=[]'."
    )
