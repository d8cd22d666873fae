"""Formats results as text, plots and self-contained HTML pages."""
