import numpy as np
import pandas as pd
import pytest
from helpers import make_track

from serwed_jax.estimator.calibration import Calibration
from serwed_jax.estimator.history import summarise_history
from serwed_jax.estimator.scoring import score_estimates


def simulate_predictions(seed, use_history=True):
    """Return slowly varying winds, and predictions shrunk towards 60 kt, with noise that grows with the wind."""
    rng, hours = np.random.default_rng(seed), np.arange(0, 240, 6)
    tracks = [35 + rng.uniform(10, 85) * np.sin(np.pi * hours / 240) ** 2 for _ in range(200)]
    table = pd.concat(
        [make_track(hours, 5 * np.round(track / 5), str(index)) for index, track in enumerate(tracks)],
        ignore_index=True,
    )
    winds = table["wind"].to_numpy()
    predictions = 60 + 0.7 * (winds - 60) + rng.normal(0, 4 + winds / 15)
    return summarise_history(predictions, table, np.full(len(table), use_history)), winds, table["storm"].to_numpy()


@pytest.fixture(name="calibration", scope="module")
def fit_calibration():
    return Calibration.fit_filters(*simulate_predictions(0), strong=95)


@pytest.mark.parametrize("use_history", [True, False])
def test_intervals_cover_new_storms_overall_and_at_the_rare_end(calibration, use_history):
    history, winds, storms = simulate_predictions(1, use_history)
    estimates = calibration.estimate_winds(history)
    scores = score_estimates(estimates, winds, storms, 95)
    assert 0.87 < scores["overall"]["coverage"]["value"] < 0.94
    assert 0.86 < scores["rare_end"]["coverage"]["value"] < 0.97
    assert estimates["strong_probability"].mean() == pytest.approx(np.mean(winds >= 95), rel=0.15)


def test_history_lowers_the_error(calibration):
    errors = [
        (calibration.estimate_winds(history)["wind"] - winds).std()
        for history, winds, _ in (simulate_predictions(1, True), simulate_predictions(1, False))
    ]
    assert errors[0] < 0.8 * errors[1]


def test_strong_boundary_lies_between_the_rounded_labels(calibration):
    assert calibration.strong_boundary == 92.5
    assert Calibration.fit_filters(*simulate_predictions(0), strong=200).strong_boundary == 200


def test_scores_have_known_values():
    estimates = pd.DataFrame(
        {"wind": [53.0, 96], "wind_low": [40.0, 80], "wind_high": [60.0, 98], "strong_probability": [0, 0.5]}
    )
    scores = score_estimates(estimates, np.array([50.0, 100]), np.array([0, 1]), 96)
    values = [
        scores["overall"][name]["value"] for name in ("rmse", "bias", "coverage", "interval_width", "brier_score")
    ]
    assert values == pytest.approx([12.5**0.5, -0.5, 0.5, 19, 0.125])
    assert scores["rare_end"]["bias"] == {"value": -4, "interval": None}


def test_latitude_corrects_its_bias_and_is_optional():
    def simulate_biased_predictions(seed):
        history, winds, storms = simulate_predictions(seed)
        latitudes = np.random.default_rng(seed).uniform(10, 40, 200)[storms.astype(int)]
        return history._replace(means=history.means - 0.5 * latitudes[:, None], latitudes=latitudes), winds, storms

    calibration = Calibration.fit_filters(*simulate_biased_predictions(0), strong=95)
    history, winds, _ = simulate_biased_predictions(1)

    def estimate_winds(latitudes):
        return calibration.estimate_winds(history._replace(latitudes=latitudes * np.ones(len(winds))))["wind"]

    known, unknown, is_known = estimate_winds(history.latitudes), estimate_winds(np.nan), np.arange(len(winds)) % 2
    assert (known - winds).std() < 0.9 * (unknown - winds).std()
    assert estimate_winds(np.where(is_known, history.latitudes, np.nan)).equals(known.where(is_known == 1, unknown))
    assert estimate_winds(80).equals(estimate_winds(calibration.latitude_range[1]))


def test_latitude_is_the_distance_from_the_equator():
    table = make_track([0, 6, 12], [40, 40, 40], "a").assign(lat=[-15, np.nan, 151])
    np.testing.assert_equal(summarise_history(np.zeros(3), table, np.ones(3, bool)).latitudes, [15, np.nan, np.nan])
