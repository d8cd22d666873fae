"""The scorecard's tables in tidy form: one row per estimate, at full precision."""

from collections.abc import Iterable
from typing import Any

from serwed_jax.report.formatting import STRUCTURE_TITLES, format_rare_end, format_score_title
from serwed_jax.report.pages import Row, flatten_estimate

_PAIRED_SETS = ("samples", "real", "gaussian")
_ALL_SETS = ("samples", "real", "held_out", "gaussian")


def build_scorecard_tables(metrics: dict[str, Any], pairs: list[dict[str, Any]]) -> dict[str, list[Row]]:
    """Return the rows of each table by name. A table has no rows if the page does not show it."""
    rare_end, clips, copying = metrics.get("rare_end"), metrics["clips"], metrics["copying"]
    return {
        "scores": _list_score_rows("all", metrics["overall"], metrics) if metrics["overall"] else [],
        "rare_end": _list_score_rows(format_rare_end(rare_end["strong"]), rare_end, metrics) if rare_end else [],
        "class_scores": [
            row for entry in metrics["classes"] for row in _list_score_rows(entry["name"], entry, metrics)
        ],
        "structure": _list_structure_rows(metrics["structure"]),
        "residuals": [
            {"constraint": entry["name"]} | row | {"tolerance": entry["tolerance"]}
            for entry in metrics["residuals"]
            for row in _list_set_rows(entry, _ALL_SETS)
        ],
        "clip_correlation": _list_correlation_rows(clips["correlation"]) if clips else [],
        "clip_eye_contrast": _list_eye_contrast_rows(clips) if clips else [],
        "copying": _list_copying_rows(copying) if copying else [],
        "closest_pairs": [
            {"rank": rank, "training_frame": pair["name"], "ratio": pair["ratio"]} for rank, pair in enumerate(pairs, 1)
        ],
    }


def _list_set_rows(entry: dict[str, Any], set_names: Iterable[str]) -> list[Row]:
    """Return a row per set. Only the samples' row has the columns of the check, if `entry` has one."""
    check = {key: entry[key] for key in ("limit", "limit_low", "limit_high", "failed", "inconclusive") if key in entry}
    return [{"set": name} | flatten_estimate(entry[name]) | (check if name == "samples" else {}) for name in set_names]


def _list_score_rows(class_name: str, section: dict[str, Any], metrics: dict[str, Any]) -> list[Row]:
    columns = {"class": class_name, "frames": section["frames"], "storms": section["storms"]}
    return [
        columns | {"score": key, "title": format_score_title(key, metrics)} | row
        for key, entry in (section["scores"] or {}).items()
        for row in _list_set_rows(entry, _PAIRED_SETS)
    ]


def _list_structure_rows(classes: list[dict[str, Any]]) -> list[Row]:
    return [
        {
            "class": entry["name"],
            "set": name,
            "frames": entry[name]["frames"],
            "storms": entry[name]["storms"] if name in ("real", "held_out") else None,
            "statistic": statistic,
        }
        | flatten_estimate(entry[name].get(statistic))
        for entry in classes
        for name in _ALL_SETS
        for statistic in STRUCTURE_TITLES
    ]


def _list_correlation_rows(correlation: dict[str, Any]) -> list[Row]:
    low, high = correlation["range"]
    entry = correlation | {"limit_low": low, "limit_high": high}
    return _list_set_rows(entry, ("samples", "real", "held_out", "unrelated"))


def _list_eye_contrast_rows(clips: dict[str, Any]) -> list[Row]:
    return [
        {
            "trend": trend["name"],
            "set": name,
            "clips": trend[name]["clips"],
            "storms": trend[name]["storms"],
            "clip_step": step,
            "hour": clips["hours"] and step * clips["hours"],
            "eye_contrast": eye_contrast,
        }
        for trend in clips["courses"]
        for name in ("samples", "real")
        for step, eye_contrast in enumerate(trend[name]["eye_contrast"])
    ]


def _list_copying_rows(copying: dict[str, Any]) -> list[Row]:
    return [
        {"class": entry.get("name", "all")}
        | row
        | {key: entry[row["set"]][key] for key in ("frames", "median_distance")}
        | {"threshold": copying["threshold"]}
        for entry in (copying["overall"], *copying["classes"])
        for row in _list_set_rows(entry, ("samples", "real"))
    ]
