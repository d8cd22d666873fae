"""Renders a report: a self-contained HTML page, with a PDF of each figure and a CSV of each table beside it."""

import base64
import io
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from serwed_jax.data.figures import encode_png
from serwed_jax.formats.csv_tables import encode_csv
from serwed_jax.report import formatting
from serwed_jax.runtime.files import write_atomically

Row = dict[str, Any]
_PAGE_NAME = "report.html"
_TRUETYPE = 42  # journals reject matplotlib's default, Type 3 fonts
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("serwed_jax.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def list_report_paths(figure_names: Iterable[str], table_names: Iterable[str]) -> list[str]:
    """Return the relative paths of the figures, then of the tables."""
    return [f"figures/{name}.pdf" for name in figure_names] + [f"tables/{name}.csv" for name in table_names]


def make_report_patterns(figure_names: Iterable[str], table_names: Iterable[str]) -> tuple[str, ...]:
    """Return regular expressions that match the page, the figures and the tables, and no other file."""
    return tuple(map(re.escape, [_PAGE_NAME, *list_report_paths(figure_names, table_names)]))


def render_report(
    template_name: str, figures: Mapping[str, Figure], tables: Mapping[str, list[Row]], **values: Any
) -> dict[str, bytes]:
    """Return the content of each file by relative path, with the page last. A table without rows has no file."""
    tables = {name: rows for name, rows in tables.items() if rows}
    data_uris = {name: _encode_data_uri(figure) for name, figure in figures.items()}
    page = _ENVIRONMENT.get_template(template_name).render(
        formatting=formatting, partial=partial, figures=data_uris, tables=tables, **values
    )
    contents = [
        *(encode_pdf([figure]) for figure in figures.values()),
        *(encode_csv(pd.DataFrame(rows).convert_dtypes()) for rows in tables.values()),
    ]
    return dict(zip(list_report_paths(figures, tables), contents, strict=True)) | {_PAGE_NAME: page.encode()}


def write_report_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write the result of `render_report` into a directory that is updated in place."""
    for name, content in contents.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)


def flatten_estimate(estimate: dict[str, Any] | None) -> Row:
    """Return the columns of an estimate's `value` and `interval`, which are None where it lacks them."""
    estimate = estimate or {}
    low, high = estimate.get("interval") or (None, None)
    return {"value": estimate.get("value"), "interval_low": low, "interval_high": high}


def _encode_data_uri(figure: Figure) -> str:
    png = encode_png(figure)
    figure.set_layout_engine("none")  # the PDF reuses this layout, which is half the cost of saving a plot
    return "data:image/png;base64," + base64.b64encode(png).decode()


def encode_pdf(figures: Iterable[Figure], **metadata: str) -> bytes:
    """Return a PDF with one page per figure."""
    buffer = io.BytesIO()
    with (
        matplotlib.rc_context({"pdf.fonttype": _TRUETYPE}),
        PdfPages(buffer, metadata={"CreationDate": None, **metadata}) as pages,
    ):
        for figure in figures:
            pages.savefig(figure)
    return buffer.getvalue()
