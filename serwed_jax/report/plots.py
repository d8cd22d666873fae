"""The scorecard's plots. Each set of frames has the same colour in all of them."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

_STYLES: dict[str, dict[str, Any]] = {
    "held_out": {"label": "held-out storms", "color": "black"},
    "real": {"label": "training storms", "color": "#0072B2"},
    "gaussian": {"label": "Gaussian", "color": "#999999", "linestyle": ":"},
    "samples": {"label": "samples", "color": "#D55E00"},
}
_MAX_PANELS = 6


def _create_panels(panel_count: int, width: float = 9, **options: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(width, 3), layout="constrained")
    return figure, figure.subplots(1, panel_count, squeeze=False, **options)[0]


def mark_origin(figure: Figure, is_simulated: bool) -> Figure:
    """Return `figure`, with a title if its data is simulated, because its PDF is read without the page."""
    if is_simulated:
        figure.suptitle("simulated storms", fontsize=9)
    return figure


def plot_spectra(spectra: dict[str, list[list[float]]], channel: int) -> Figure:
    figure, (absolute, relative) = _create_panels(2)
    decibels = {name: 10 * np.log10(np.maximum(power[channel], 1e-30)) for name, power in spectra.items()}
    cycles = 1 + np.arange(len(decibels["held_out"]))
    for name, style in _STYLES.items():
        absolute.plot(cycles, decibels[name], **style)
        relative.plot(cycles, decibels[name] - decibels["held_out"], **style)
    absolute.set(xlabel="cycles per frame", ylabel="power (dB)")
    relative.set(xlabel="cycles per frame", ylabel="relative to held-out storms (dB)")
    absolute.legend(frameon=False)
    return figure


def plot_profiles(classes: list[dict[str, Any]], edges: list[float], unit: str) -> Figure:
    figure, panels = _create_panels(min(len(classes), _MAX_PANELS), sharey=True)
    radii = (np.array(edges[1:]) + edges[:-1]) / 2
    for panel, entry in zip(panels, classes, strict=False):
        for name, style in _STYLES.items():
            if name != "gaussian":  # it has the training storms' mean by construction
                panel.plot(radii, entry[name].get("profile", radii * np.nan), **style)
        panel.set_title(entry["name"][:24], fontsize=10, parse_math=False)
        panel.set(xlabel=f"radius ({unit})")
    panels[0].set(ylabel="median ring mean")
    panels[0].legend(frameon=False, fontsize=8)
    return figure


def plot_wind_predictions(bins: list[dict[str, Any]]) -> Figure:
    figure, (panel,) = _create_panels(1, 5)
    for name, style in _STYLES.items():
        if points := [(entry[name]["wind"], entry[name]["value"]) for entry in bins if name in entry]:
            panel.plot(*zip(*points, strict=True), marker="o", markersize=3, **style)
    panel.axline((bins[0]["to"], bins[0]["to"]), slope=1, color="#cccccc", zorder=0)
    panel.set(xlabel="recorded or requested wind (kt)", ylabel="mean prediction (kt)")
    panel.legend(frameon=False)
    return figure


def plot_learning_curves(log: list[dict[str, Any]]) -> Figure:
    has_validation = any("validation_loss" in entry for entry in log)
    figure, panels = _create_panels(2 if has_validation else 1)
    training = panels[0]

    def extract_curve(name: str) -> list[list[float]]:
        return [[entry[key] for entry in log if name in entry] for key in ("step", name)]

    training.plot(*extract_curve("loss"), color=_STYLES["samples"]["color"], linewidth=1)
    training.set(xlabel="step", ylabel="training loss")
    if has_validation:
        validation = panels[1]
        validation.plot(
            *extract_curve("validation_loss"), marker="o", color=_STYLES["samples"]["color"], label="network"
        )
        validation.plot(*extract_curve("gaussian_loss"), **_STYLES["gaussian"])
        validation.set(xlabel="step", ylabel="validation loss")
        validation.legend(frameon=False)
    return figure
