"""Formats the scorecard's verdict, numbers and summary table, for both the terminal and the HTML page."""

from collections.abc import Callable
from functools import partial
from typing import Any

from serwed_jax.errors import format_list
from serwed_jax.metrics.checks import find_failures, get_check, get_scores

STRUCTURE_TITLES = {
    "eye_contrast": "eye contrast",
    "deviation_angle_variance": "deviation-angle variance",
    "handedness": "handedness",
    "autocorrelation": "autocorrelation",
    "mean_brightness": "mean brightness",
}
# The reasons why the held-out storms are not proven to be unseen by the generator.
DOUBT_MESSAGES = {
    "no_split": "The scores show similarity only. Name the held-out storms with `holdout` to test generalisation.",
    "stated_by_user": "This relies on `holdout`: the samples do not record their generator's training data.",
    "steered_checkpoint": "The checkpoint may have been selected on these storms. `step='last'` avoids that.",
    "seen_by_other_generator": "The generator that drew the samples was trained on these storms.",
    "missing_storm_ids": "Some frames have no storm id, so the training data may include frames of these storms.",
    "unknown_generator": "The samples, or samples that trained the run, do not record their generator's training data.",
    "missing_signatures": "A run of format version 1 recorded only storm ids, so a renamed storm is not detected.",
}


def format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def format_decimal(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def format_percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}%"


def format_score(key: str, value: float | None) -> str:
    if value is not None and get_check(key).is_fraction:
        return f"{100 * value:.2f}%"
    return format_number(value)


def format_rare_end(strong: float) -> str:
    return f"{strong:g} kt and above"


def format_score_title(key: str, metrics: dict[str, Any]) -> str:
    check = get_check(key)
    return f"{check.title} ({check.get_unit(metrics)})" if check.get_unit else check.title


def format_verdict(metrics: dict[str, Any]) -> list[str]:
    """Return the verdict's sentences: the failed checks, the data that was scored against, and any doubts."""
    overall, failures = metrics["overall"], find_failures(metrics)
    rare_end, gaps = metrics["rare_end"], _describe_gaps(metrics)
    if failures:
        lines = [f"The samples fail {len(failures)} of the checks: {format_list(failures)}.", *failures.values()]
    elif overall and gaps:
        lines = ["The verdict is incomplete: no check failed, but not all of them could be made."]
    elif overall:
        lines = ["No check failed: on these scores the samples are within the range of other real storms."]
    else:
        lines = ["There is no verdict on realism: too few samples can be matched with held-out frames."]
    lines += gaps
    if overall:
        storms = format_storm_count(overall["storms"]) if metrics["held_out_storms"] else "the data"
        exposure = "that the generator never saw" if metrics["unseen"] else "that the generator may have seen"
        lines.append(
            f"This is based on {overall['frames']} {'simulated' if metrics['simulated'] else 'real'} frames of "
            f"{storms} {exposure}."
        )
    if rare_end and rare_end["scores"]:
        lines.append(
            f"The rare end, {format_rare_end(rare_end['strong'])}, has {rare_end['frames']} of those frames, of "
            f"{format_storm_count(rare_end['storms'])}."
        )
    lines += [DOUBT_MESSAGES[doubt] for doubt in metrics["doubts"]]
    if (run := metrics.get("run")) and not run["drew_samples"]:
        lines.append(f"The provenance does not show that {run['path']} drew these samples: it supplied only the split.")
    elif run and not run["finished"]:
        lines.append(f"The run is unfinished: this is step {run['step']} of {run['total_steps']}.")
    if unscored_classes := [entry["name"] for entry in metrics["classes"] if entry["scores"] is None]:
        lines.append(
            f"These classes have too few held-out storms for their own scores: {format_list(unscored_classes)}."
        )
    return lines


def _describe_gaps(metrics: dict[str, Any]) -> list[str]:
    """Return a sentence for each reason why the absence of flags is not a pass."""
    lines, rare_end = [], metrics["rare_end"]
    if rare_end and rare_end["scores"] is None:
        lines.append(f"The rare end, {format_rare_end(rare_end['strong'])}, was not scored. {rare_end['reason']}")
    elif rare_end is None and any(entry["scores"] is None for entry in metrics["classes"]):
        lines.append("The rare end may not be scored: the data has no wind, and some classes have no scores.")
    if titles := [title for title, _, entry in _list_scores(metrics) if entry.get("inconclusive")]:
        lines.append(f"There are too few storms for an informative limit of: {'; '.join(titles)}. Hold out more.")
    return lines


def _list_scores(metrics: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    """Return the title, key and entry of each score of all frames, and then of the rare end."""
    sections = {"": get_scores(metrics, "overall"), "rare end: ": get_scores(metrics, "rare_end")}
    return [
        (prefix + format_score_title(key, metrics), key, entry)
        for prefix, scores in sections.items()
        for key, entry in scores.items()
    ]


def format_result(entry: dict[str, Any]) -> str:
    if entry.get("inconclusive"):
        return "inconclusive"
    return {True: "FAILED", False: "ok", None: ""}[entry.get("failed")]


def format_summary_rows(metrics: dict[str, Any]) -> list[list[str]]:
    """Return the summary table's rows, with the columns check, samples, real, Gaussian, limit and result."""
    entries: list[tuple[str, dict[str, Any], Callable[[float | None], str]]] = [
        (title, entry, partial(format_score, key)) for title, key, entry in _list_scores(metrics)
    ]
    entries += [(f"residual, {entry['name']}", entry, format_decimal) for entry in metrics["residuals"]]
    if clips := metrics["clips"]:
        entries.append(("frame-to-frame correlation", clips["correlation"], format_number))
    if copying := metrics["copying"]:
        rare_name = metrics["rare_end"] and format_rare_end(metrics["rare_end"]["strong"])
        entries.append(("near-copies", copying["overall"], format_percent))
        entries += [
            (f"near-copies, {entry['name']}", entry, format_percent)
            for entry in copying["classes"]
            if entry["failed"] or entry["name"] == rare_name
        ]
    return [
        [
            title,
            *(format_value((entry.get(name) or {}).get("value")) for name in ("samples", "real", "gaussian")),
            format_value(entry.get("limit")),
            format_result(entry),
        ]
        for title, entry, format_value in entries
    ]


def format_storm_count(count: int) -> str:
    return f"{count} storm{'s' * (count != 1)}"
