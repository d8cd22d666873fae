"""Format a study's result as a verdict, a table and the files of its report."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from serwed_jax.report.formatting import format_number, format_percent
from serwed_jax.report.pages import Row, flatten_estimate, render_report
from serwed_jax.report.plots import mark_origin

STUDY_FIGURE_NAMES = ("differences", "trade_off", "gain_curve")
STUDY_TABLE_NAMES = ("differences", "scores", "rare_storms", "folds", "trade_off", "gain_curve", "steps")
_SCORE_TITLES = {
    "rare_rmse": "rare RMSE",
    "rare_bias": "rare bias",
    "rmse": "overall RMSE",
    "average_precision": "average precision",
    "false_alarms": "false alarms",
}
_SCORE_FORMATTERS = {name: format_percent if name == "false_alarms" else format_number for name in _SCORE_TITLES}
_OUTCOME_HEADLINES = {
    "gain": "The samples helped",
    "trade-off": "The samples improved the primary score but worsened another",
    "no detectable gain": "There is no detectable gain from the samples",
    "worse": "A cheap alternative scored better than the samples",
    "too few storms": "Too few storms reach the rare end to determine whether the samples helped",
}


def format_study_verdict(result: dict[str, Any]) -> list[str]:
    """Return lines that compare each "real + SOURCE" arm with the best cheap arm, then state the sample size."""
    arms, best_cheap_arm, primary_score = result["arms"], result["best_cheap_arm"], result["primary"]
    endpoint, unit = result["endpoint"], " kt" if result["endpoint"]["rare_class"] is None else ""
    primary_title = f"RMSE at {endpoint['name']}" if unit else f"average precision for {endpoint['name']}"
    lines = []
    for name, arm in arms.items():
        if name.startswith("real + "):
            arm_scores, baseline_scores = (
                {score: format_number(entry["value"]) for score, entry in compared_arm["scores"].items()}
                for compared_arm in (arm, arms[best_cheap_arm])
            )
            lines += [
                f"{_OUTCOME_HEADLINES[arm['outcome']]} ({name}).",
                f"Its {primary_title} is {arm_scores[primary_score]}{unit}, "
                f"against {baseline_scores[primary_score]} for the best cheap arm, {best_cheap_arm}. "
                f"The difference is {_format_difference(arm['differences'][primary_score])}.",
                f"Its overall RMSE is {arm_scores['rmse']} against {baseline_scores['rmse']}"
                + (
                    f", and its average precision {arm_scores['average_precision']} "
                    f"against {baseline_scores['average_precision']}."
                    if unit
                    else "."
                ),
            ]
    rare_frame_count = sum(storm["frames"] for storm in result["rare_storms"])
    storm_noun = "simulated storms" if result["simulated"] else "storms"
    return [
        *lines,
        f"Based on {rare_frame_count} rare frames from {len(result['rare_storms'])} {storm_noun}. "
        "Brackets show 95% bootstrap intervals over storms and seeds.",
    ]


def format_study_table(result: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and one row per arm. The last column is the difference in the primary score."""
    rows = [
        [
            name,
            *(_SCORE_FORMATTERS[score](arm["scores"][score]["value"]) for score in _SCORE_TITLES),
            "best cheap"
            if name == result["best_cheap_arm"]
            else _format_difference(arm["differences"][result["primary"]]),
        ]
        for name, arm in result["arms"].items()
    ]
    return ["arm", *_SCORE_TITLES.values(), f"{_SCORE_TITLES[result['primary']]} minus the best cheap arm's"], rows


def render_study_report(result: dict[str, Any]) -> dict[str, bytes]:
    """Return the content of the page, the figures and the tables, by relative path."""
    failed = any(arm["outcome"] != "gain" for name, arm in result["arms"].items() if name.startswith("real + "))
    figures = {"differences": _plot_differences(result), "trade_off": _plot_trade_off(result)}
    figures |= {"gain_curve": _plot_gain_curve(result["gain_curve"])} if result["gain_curve"] else {}
    return render_report(
        "study.html",
        {name: mark_origin(figure, result["simulated"]) for name, figure in figures.items()},
        _build_tables(result),
        result=result,
        titles=_SCORE_TITLES,
        formatters=_SCORE_FORMATTERS,
        failed=failed,
    )


def _build_tables(result: dict[str, Any]) -> dict[str, list[Row]]:
    baseline = result["best_cheap_arm"]

    def list_arm_rows(section: str) -> list[Row]:
        return [
            {"arm": name, "cheap": arm["cheap"], "score": score} | flatten_estimate(arm[section][score])
            for name, arm in result["arms"].items()
            for score in _SCORE_TITLES
        ]

    return {
        "differences": [row | {"baseline": baseline} for row in list_arm_rows("differences") if row["arm"] != baseline],
        "scores": list_arm_rows("scores"),
        "rare_storms": [
            {key: storm[key] for key in ("storm", "frames", "peak")}
            | {"arm": name, "rare_rmse": rmse, "difference": rmse - storm["rare_rmse"][baseline], "baseline": baseline}
            for storm in result["rare_storms"]
            for name, rmse in storm["rare_rmse"].items()
        ],
        "trade_off": [{"arm": name} | point for name, arm in result["arms"].items() for point in arm["trade_off"]],
        "gain_curve": [
            {key: entry[key] for key in ("strong_storms", "arm", "baseline")}
            | {"score": score}
            | flatten_estimate(gain)
            for entry in result["gain_curve"]
            for score, gain in entry["gains"].items()
        ],
        "steps": [
            {"arm": name, "fold": number, "steps": step_count}
            for name, arm in result["arms"].items()
            for number, step_count in enumerate(arm["steps"] or (), 1)
        ],
        "folds": [
            {"fold": number, "training_frames": fold["training_frames"], "test_storm": storm}
            for number, fold in enumerate(result["folds"], 1)
            for storm in fold["test_storms"]
        ],
    }


def _format_difference(entry: dict[str, Any]) -> str:
    interval_text = f" ({entry['interval'][0]:+.2f} to {entry['interval'][1]:+.2f})" if entry["interval"] else ""
    return f"{entry['value']:+.2f}{interval_text}"


def _plot_differences(result: dict[str, Any]) -> Figure:
    arms = result["arms"]
    figure = Figure(figsize=(9, 1.2 + 0.25 * len(arms)), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for panel, score in zip(panels, ("rare_rmse", "rmse", "average_precision"), strict=True):
        panel.axvline(0, color="#cccccc")
        for index, arm in enumerate(arms.values()):
            entry, colour = arm["differences"][score], "#0072B2" if arm["cheap"] else "#D55E00"
            panel.plot(entry["interval"] or [np.nan] * 2, [index] * 2, color=colour)
            panel.plot(entry["value"], index, "o", color=colour)
        panel.set(xlabel=f"{_SCORE_TITLES[score]}\n({'higher' if score == 'average_precision' else 'lower'} is better)")
    panels[0].set_yticks(range(len(arms)), [name[:30] for name in arms], parse_math=False)
    panels[0].invert_yaxis()
    return figure


def _plot_trade_off(result: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(8, 4), layout="constrained")
    panel = figure.subplots()
    for name, arm in result["arms"].items():
        curve = ([point[score] for point in arm["trade_off"]] for score in ("rmse", "rare_rmse"))
        [line] = panel.plot(*curve, linestyle="--" if arm["cheap"] else "-", linewidth=1, label=name[:30])
        panel.plot(arm["scores"]["rmse"]["value"], arm["scores"]["rare_rmse"]["value"], "o", color=line.get_color())
    panel.set(xlabel=_SCORE_TITLES["rmse"], ylabel=_SCORE_TITLES["rare_rmse"])
    _add_arm_legend(figure, panel)
    return figure


def _plot_gain_curve(entries: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    for panel, score in zip(figure.subplots(1, 2, sharey=True), ("rare_rmse", "rmse"), strict=True):
        panel.axhline(0, color="#cccccc")
        for arm in dict.fromkeys(entry["arm"] for entry in entries):
            points = [(entry["strong_storms"], entry["gains"][score]) for entry in entries if entry["arm"] == arm]
            counts = [count for count, _ in points]
            values, *bounds = (
                100 * np.array([[gain["value"], *(gain["interval"] or [np.nan] * 2)] for _, gain in points]).T
            )
            [line] = panel.plot(counts, values, "o-", label=arm[:30])
            panel.vlines(counts, bounds[0], bounds[1], color=line.get_color())
        panel.set(xlabel="strong training storms", ylabel=f"reduction of {_SCORE_TITLES[score]} (%)")
        panel.set_xticks(sorted({round(entry["strong_storms"]) for entry in entries}))
    _add_arm_legend(figure, panel)
    return figure


def _add_arm_legend(figure: Figure, panel: Axes) -> None:
    for text in figure.legend(
        *panel.get_legend_handles_labels(), loc="outside right center", frameon=False
    ).get_texts():
        text.set_parse_math(False)
