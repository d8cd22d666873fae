"""Convert an Excel or OpenDocument workbook to comma-separated text."""

import csv
import io
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook

from serwed_jax.errors import SerwedError, format_list, summarise_error
from serwed_jax.formats.limits import check_expansion
from serwed_jax.ingest.files import FileEntry
from serwed_jax.ingest.source import ReaderOptions
from serwed_jax.ingest.tables.roles import find_column_role


def convert_workbook_to_csv(content: bytes, entry: FileEntry, options: ReaderOptions) -> str:
    """Convert the one sheet that has a standard column's name, or else the first one with any cells."""
    try:
        if is_zipfile(file := io.BytesIO(content)):
            check_expansion(Path(entry.path), sum(member.file_size for member in ZipFile(file).infolist()))
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            sheets = {name: _read_sheet(workbook, name, entry.suffix != ".ods") for name in workbook.sheet_names}
    except (CalamineError, BadZipFile) as error:
        raise SerwedError(f"{entry.name} is not a valid workbook ({summarise_error(error)}). Save it again.") from None
    names = [name for name, rows in sheets.items() if rows]
    if len(table_names := [name for name in names if _has_header(sheets[name])]) > 1:
        raise SerwedError(f"{entry.name} has tables in the sheets {format_list(table_names)}. Save one of them as CSV.")
    text = io.StringIO()
    for name in (table_names or names)[:1]:
        options.skipped.extend((f"{entry.name}: {other}", "sheet without a table") for other in names if other != name)
        csv.writer(text).writerows(map(_format_cell, row) for row in sheets[name])
    return text.getvalue()


def _read_sheet(workbook: CalamineWorkbook, name: str, has_merged_cells: bool) -> list[list]:
    """A cell that is merged over several rows, such as a storm's name, belongs to each."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if has_merged_cells else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : right + 1] = rows[top][left : right + 1]
    return rows


def _has_header(rows: list[list]) -> bool:
    return any(sum(find_column_role(str(cell)[:100]) is not None for cell in row) > 1 for row in rows[:50])


def _format_cell(value: object) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
