"""The scorecard's checks. To add one, write a function in `scores` and add a `Check` to `CHECKS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy.special

from serwed_jax.metrics import scores
from serwed_jax.metrics.scores import MatchedFrames

type Section = Literal["overall", "rare_end"]

# About 20 limits are checked, so each must be wide for two sets of real storms to pass all of them 19 times in 20.
_LIMIT_PROBABILITY = 0.99865  # 3 standard deviations of a normal distribution
_SECTION_PREFIXES: dict[Section, tuple[str, str]] = {"overall": ("", ""), "rare_end": ("rare_", "At the rare end: ")}


@dataclass(frozen=True)
class Check:
    """A score of the scorecard. With a `flag`, it fails beyond the limit that real storms set.

    Attributes:
        key: the score's key in `metrics.json`.
        title: the score's name in reports.
        compute_score: returns the score for each resample, or None if it does not apply to the frames.
        flag: the flag that a failure raises, with the prefix "rare_" at the rare end. Checks may share one. None if
            the score is only reported.
        failure_message: the verdict's sentence for `flag`.
        bad_direction: the side of the limit that fails. "opposite_sign" is "lower" if real storms score at
            least 0, and "higher" otherwise. "either" has a limit on each side, and reports the nearer one.
        remedy: the verdict's sentence on what to try next.
        sections: where it applies: to all frames ("overall", and each class), at the "rare_end", or both.
        is_log_scale: whether it is a positive score with a skewed distribution, such as a distance or a ratio.
        is_fraction: whether reports show it as a percentage.
        has_averaged_floor: whether `real` is the mean over random splits of the training storms, for a score whose
            expectation is known but whose value on one split is mostly noise.
        min_limit: for "higher", the lowest limit, for a score that is mostly 0 among real storms.
        informative_limits: the range of limits at which a pass is evidence. Outside it, a pass is "inconclusive".
        get_unit: returns the unit that follows `title`, where that depends on the metrics.
    """

    key: str
    title: str
    compute_score: Callable[[MatchedFrames], np.ndarray | None]
    flag: str | None = None
    failure_message: str = ""
    bad_direction: Literal["higher", "lower", "opposite_sign", "either"] = "higher"
    remedy: str = ""
    sections: tuple[Section, ...] = ("overall", "rare_end")
    is_log_scale: bool = False
    is_fraction: bool = False
    has_averaged_floor: bool = False
    min_limit: float = -np.inf
    informative_limits: tuple[float, float] = (-np.inf, np.inf)
    get_unit: Callable[[dict[str, Any]], str] | None = None

    def compare_with_null(self, value: float, null_values: np.ndarray, storm_count: int) -> dict[str, Any]:
        """Return the `limit`, and whether `value` `failed` or is `inconclusive`.

        `null_values` are scores between sets drawn from `storm_count` real storms. Their spread is itself estimated
        from those storms, so the limit is a quantile of Student's t.
        """
        deviation_count = scipy.special.stdtrit(max(storm_count - 1, 1), _LIMIT_PROBABILITY)
        null = np.log(np.maximum(null_values, 1e-9)) if self.is_log_scale else null_values
        centre, lower, upper = (np.exp if self.is_log_scale else np.asarray)(
            null.mean() + deviation_count * null.std(ddof=1) * np.array([0, -1, 1])
        ).tolist()
        is_upper = {"higher": True, "lower": False, "opposite_sign": centre < 0, "either": value > centre}
        if is_upper[self.bad_direction]:
            has_failed = value > (limit := max(upper, self.min_limit))
        else:
            has_failed = value < (limit := lower)
        is_informative = self.informative_limits[0] < limit < self.informative_limits[1]
        return {"limit": limit, "failed": has_failed, "inconclusive": not (has_failed or is_informative)}


@dataclass(frozen=True)
class SectionCheck:
    """A flag that is not a score of matched frames: `has_failed` reads its own section of the metrics."""

    flag: str
    failure_message: str
    remedy: str
    has_failed: Callable[[dict[str, Any]], bool]


def _get_label_fidelity_unit(metrics: dict[str, Any]) -> str:
    return "kt" if metrics["reads"] == "wind" else "fraction"


def _has_copying_failed(metrics: dict[str, Any]) -> bool:
    copying = metrics["copying"]
    return bool(copying) and any(entry["failed"] for entry in (copying["overall"], *copying["classes"]))


def _has_continuity_failed(metrics: dict[str, Any]) -> bool:
    return bool(metrics["clips"] and metrics["clips"]["correlation"]["failed"])


_SPECTRUM_MESSAGE = "The samples are smoother or noisier than real frames."
_SPECTRUM_REMEDY = "Try another `sampler_steps`, or train for more `steps`."
_EYE_MESSAGE = "The samples' eyes differ from real ones in contrast or size."
_EYE_REMEDY = "Try `guidance=1.3` if they are too faint, or prepare the data with a larger `size`."
_DIVERSITY_REMEDY = "Use `guidance=1`, train for fewer `steps`, or add storms."
_FIDELITY_REMEDY = "For images, try `guidance=1.3` or a lower wind_jitter. For wind fields, train for more `steps`."

# The order is that of the scores in `metrics.json`, and of their flags.
CHECKS: tuple[Check, ...] = (
    Check(
        "lsd",
        "spectrum, radial LSD (dB)",
        scores.compute_radial_lsd,
        flag="spectrum",
        failure_message=_SPECTRUM_MESSAGE,
        remedy=_SPECTRUM_REMEDY,
        is_log_scale=True,
        informative_limits=(0, 3),  # a factor of 2 in power
    ),
    Check(
        "lsd_2d",
        "spectrum, 2-D LSD (dB)",
        scores.compute_2d_lsd,
        flag="spectrum",
        failure_message=_SPECTRUM_MESSAGE,
        remedy=_SPECTRUM_REMEDY,
        sections=("overall",),
        is_log_scale=True,
    ),
    Check(
        "auc",
        "two-sample AUC",
        scores.compute_auc,
        flag="two_sample",
        failure_message="A classifier can distinguish the samples from real frames.",
        remedy="Train for more `steps`, or with larger widths.",
        has_averaged_floor=True,
        informative_limits=(0, 0.9),
    ),
    Check("density", "density", scores.compute_density, sections=("overall",)),
    Check(
        "coverage",
        "coverage",
        scores.compute_coverage,
        flag="coverage",
        failure_message="The samples are less diverse than real frames.",
        bad_direction="lower",
        remedy=_DIVERSITY_REMEDY,
        informative_limits=(0, 1),
    ),
    Check(
        "handedness",
        "handedness",
        scores.compute_handedness,
        flag="handedness",
        failure_message="The samples' cloud bands do not spiral in the direction of real ones.",
        bad_direction="opposite_sign",
        remedy="Check that nothing mirrors the samples, and that the data has 'lat' if it has southern storms.",
    ),
    Check("brightness_spread", "spread of brightness", scores.compute_brightness_spread, sections=("overall",)),
    Check(
        "reading_error",
        "label fidelity error",
        scores.compute_label_fidelity_error,
        flag="label_fidelity",
        failure_message="The samples do not show the requested wind or class.",
        remedy=_FIDELITY_REMEDY,
        sections=("overall",),
        get_unit=_get_label_fidelity_unit,
    ),
    Check(
        "out_of_range",
        "pixels outside the training range",
        scores.compute_out_of_range_fraction,
        flag="value_range",
        failure_message="The samples have values that real frames do not reach.",
        remedy="Check the samples' units, or train with `settings={'clip': 'training'}`.",
        sections=("overall",),
        is_fraction=True,
        min_limit=0.002,
    ),
    Check(
        "intensity",
        "predicted wind, minus held-out (kt)",
        scores.compute_intensity_difference,
        flag="intensity",
        failure_message="An estimator predicts other winds for the samples than for real frames of the same wind.",
        bad_direction="either",
        remedy=_FIDELITY_REMEDY,
        sections=("rare_end",),
        informative_limits=(-25, 25),
    ),
    Check(
        "eye_contrast",
        "eye contrast, minus held-out",
        scores.compute_eye_contrast_difference,
        flag="eye",
        failure_message=_EYE_MESSAGE,
        bad_direction="either",
        remedy=_EYE_REMEDY,
        sections=("rare_end",),
    ),
    Check(
        "eye_size",
        "eye radius, over held-out",
        scores.compute_eye_radius_ratio,
        flag="eye",
        failure_message=_EYE_MESSAGE,
        bad_direction="either",
        remedy=_EYE_REMEDY,
        sections=("rare_end",),
        is_log_scale=True,
    ),
    Check(
        "diversity",
        "diversity, over held-out",
        scores.compute_diversity_ratio,
        flag="diversity",
        failure_message="The samples resemble each other more than frames of several real storms do.",
        bad_direction="lower",
        remedy=_DIVERSITY_REMEDY,
        sections=("rare_end",),
        is_log_scale=True,
    ),
)
COPYING_CHECK = SectionCheck(
    "copying",
    "Too many samples are near-copies of training frames.",
    "Train for fewer `steps`, or with a higher wind_jitter. `sample()` and `augment()` redraw near-copies.",
    _has_copying_failed,
)
CONTINUITY_CHECK = SectionCheck(
    "continuity",
    "Consecutive frames of the clips are more or less correlated than real ones.",
    "Train for more `steps`.",
    _has_continuity_failed,
)


def get_check(key: str) -> Check:
    return {check.key: check for check in CHECKS}[key]


def get_scores(metrics: dict[str, Any], section: Section) -> dict[str, dict[str, Any]]:
    return (metrics[section] or {}).get("scores") or {}


def find_failures(metrics: dict[str, Any]) -> dict[str, str]:
    """Return the message and remedy of each flag that `metrics` raise, in the order of reports."""
    failures: list[tuple[str, str, Check | SectionCheck]] = [
        ("", "", check) for check in (COPYING_CHECK, CONTINUITY_CHECK) if check.has_failed(metrics)
    ]
    for section, (flag_prefix, message_prefix) in _SECTION_PREFIXES.items():
        failed_keys = (key for key, entry in get_scores(metrics, section).items() if entry.get("failed"))
        failures += [(flag_prefix, message_prefix, get_check(key)) for key in failed_keys]
    return {
        f"{flag_prefix}{check.flag}": f"{message_prefix}{check.failure_message} {check.remedy}".strip()
        for flag_prefix, message_prefix, check in failures
    }
