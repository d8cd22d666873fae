"""Encode tables as CSV files whose text cells a spreadsheet does not evaluate."""

import pandas as pd

FORMULA_ESCAPE = "'"
_FORMULA_PREFIX_PATTERN = r"^(?=[=+\-@\t\r'])"  # spreadsheets evaluate such cells as formulas; ' is the escape


def list_text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]


def encode_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as UTF-8 without its index. Text that starts like a formula is prefixed with `FORMULA_ESCAPE`."""
    table = table.copy()
    for name in list_text_columns(table):
        table[name] = table[name].astype("str").str.replace(_FORMULA_PREFIX_PATTERN, FORMULA_ESCAPE, regex=True)
    return table.to_csv(index=False, lineterminator="\r\n").encode()
