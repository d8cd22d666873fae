"""Faults that affect only the strong frames, which the scores of all frames can miss."""

import json

import numpy as np
import pytest
import scipy.ndimage

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.metrics.checks import get_check
from serwed_jax.metrics.resampling import compute_weighted_auc
from serwed_jax.metrics.two_sample import compute_classifier_scores
from serwed_jax.physics.structure import compute_eye_shape

HELD_OUT_STORMS = [f"sim{index:03d}" for index in range(12)]


@pytest.fixture(name="real", scope="module")
def simulate_real_storms():
    return serwed_jax.simulate(40, 16, 32)


@pytest.fixture(name="unseen", scope="module")
def simulate_unseen_storms():
    return serwed_jax.simulate(16, 16, 32, seed=1)


def evaluate_images(real, unseen, images, **options):
    samples = Dataset(images, unseen.table[["wind"]])
    return serwed_jax.evaluate(data=real, samples=samples, **{"holdout": HELD_OUT_STORMS} | options)


def blur_eyes(unseen, rows):
    mask = np.clip(5 - np.hypot(*np.indices((32, 32)) - 15.5), 0, 1)[..., None]
    images = unseen.images[rows]
    return mask * scipy.ndimage.gaussian_filter(images, (0, 1.5, 1.5, 0)) + (1 - mask) * images


def repeat_one_storm(unseen, rows):
    storms = unseen.table["storm"].iloc[rows]
    return unseen.images[np.resize(rows[storms == storms.mode()[0]], len(rows))]


FAULTS = {
    "rare_intensity": lambda unseen, rows: unseen.images[unseen["wind"] < 60][: len(rows)],
    "rare_diversity": repeat_one_storm,
    "rare_eye": blur_eyes,
    "rare_handedness": lambda unseen, rows: unseen.images[rows, ::-1],
}


def test_unseen_storms_pass_and_every_interval_contains_its_value(real, unseen):
    metrics = evaluate_images(real, unseen, unseen.images)
    assert metrics["flags"] == []
    assert metrics["overall"]["scores"]["auc"]["real"]["value"] == pytest.approx(0.5, abs=0.04)
    assert {"intensity", "eye_contrast", "eye_size", "diversity"} <= metrics["rare_end"]["scores"].keys()
    assert "96 kt and above" in [entry["name"] for entry in metrics["copying"]["classes"]]
    estimates = []
    json.loads(json.dumps(metrics), object_hook=lambda entry: estimates.append(entry) or entry)
    estimates = [entry for entry in estimates if entry.get("interval")]
    assert len(estimates) > 100
    assert all(entry["interval"][0] <= entry["value"] <= entry["interval"][1] for entry in estimates)


@pytest.mark.parametrize("flag", FAULTS)
def test_fault_at_the_rare_end_raises_its_flag_with_a_remedy(real, unseen, flag):
    images, rows = unseen.images.copy(), np.flatnonzero(unseen["wind"] >= 96)
    images[rows] = FAULTS[flag](unseen, rows)
    metrics = evaluate_images(real, unseen, images)
    assert flag in metrics["flags"]
    remedy = get_check({"rare_eye": "eye_size"}.get(flag, flag.removeprefix("rare_"))).remedy
    assert any(line.startswith("At the rare end") and line.endswith(remedy) for line in metrics["verdict"])


def test_unscored_rare_end_is_not_a_pass(real, unseen):
    metrics = evaluate_images(real, unseen, unseen.images, strong=145)
    assert (metrics["flags"], metrics["rare_end"]["scores"]) == ([], None)
    assert metrics["verdict"][0].startswith("The verdict is incomplete")
    assert "145 kt and above, was not scored" in metrics["verdict"][1]


def test_values_outside_the_training_range_raise_a_flag(real, unseen):
    images = unseen.images.copy()
    images[:, :2, :4] = real.images.min() - 5
    assert "value_range" in evaluate_images(real, unseen, images)["flags"]


@pytest.mark.parametrize("strong", [0, float("nan"), 400, "96"])
def test_invalid_strong_is_rejected(real, unseen, strong):
    with pytest.raises(SerwedError, match="`strong` must be above 0"):
        evaluate_images(real, unseen, unseen.images, strong=strong)


@pytest.mark.parametrize("columns", [{}, {"wind": np.nan}])
def test_strong_is_rejected_if_the_wind_is_absent_or_blank(real, unseen, columns):
    without_wind = Dataset(real.images, real.table[["storm"]].assign(**columns))
    with pytest.raises(SerwedError, match="`strong` is a wind, and the real frames have none"):
        evaluate_images(without_wind, unseen, unseen.images, strong=90)


def test_score_beyond_the_limit_fails_and_an_uninformative_limit_is_inconclusive():
    check, deviations = get_check("auc"), np.array([-1, 0, 1])
    assert check.compare_with_null(0.66, 0.5 + 0.05 * deviations, 10**7) == pytest.approx(
        {"limit": 0.65, "failed": True, "inconclusive": False}, abs=1e-4
    )
    assert check.compare_with_null(0.66, 0.5 + 0.15 * deviations, 10**7) == pytest.approx(
        {"limit": 0.95, "failed": False, "inconclusive": True}, abs=1e-4
    )
    assert not check.compare_with_null(0.66, 0.5 + 0.05 * deviations, 10)["failed"]


def test_auc_between_equal_distributions_is_unbiased_when_folds_unbalance_the_winds():
    rng, storms, aucs = np.random.default_rng(0), np.repeat(np.arange(5), [10, 15, 20, 25, 30]), []
    is_strong = storms >= 3  # in the first set, two storms have all the strong frames
    for _ in range(60):
        groups = np.stack([storms, rng.permutation(storms)])
        features = rng.normal(size=(2, 100, 6)) + 3 * is_strong[:, None]
        scores = compute_classifier_scores(features, groups, is_strong)
        aucs.append(compute_weighted_auc(*scores, np.full((1, 100), 0.01))[0])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.035)


def test_eye_shape_of_an_off_centre_disc_is_its_depth_and_radius():
    radius = 2 * np.hypot(*(np.indices((128, 128)) - np.array([60, 66])[:, None, None]))  # km
    depth, eye_radius = compute_eye_shape(np.where(radius < 24, 130.0, 200.0)[None], 2)
    assert (depth[0], eye_radius[0]) == pytest.approx((70, 24), rel=0.02)
