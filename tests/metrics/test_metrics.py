import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from prdc import compute_prdc
from sklearn.metrics import roc_auc_score

import serwed_jax
from serwed_jax.metrics.features import FeatureExtractor
from serwed_jax.metrics.gaussian import draw_gaussian_samples
from serwed_jax.metrics.nearest import TrainingIndex
from serwed_jax.metrics.neighbours import compute_density_and_coverage, compute_neighbour_radii
from serwed_jax.metrics.resampling import compute_weighted_auc
from serwed_jax.metrics.spectra import compute_log_spectral_distance, compute_power_spectra
from serwed_jax.metrics.strata import pair_rows
from serwed_jax.physics.structure import compute_structure_statistics


def test_density_and_coverage_agree_with_prdc(storms):
    features = FeatureExtractor.fit_scales(storms.images, storms.metadata)(storms.images)
    real, other = features[:80], features[80:]
    density, coverage = compute_density_and_coverage(real, compute_neighbour_radii(real), other)
    expected = compute_prdc(real, other, nearest_k=5)
    assert (density.mean(), coverage.mean()) == pytest.approx((expected["density"], expected["coverage"]))


@given(st.integers(0, 1000))
def test_weighted_auc_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores, weights = rng.integers(6, size=(2, 20)), rng.dirichlet(np.ones(20), 1)
    expected = roc_auc_score(np.repeat([0, 1], 20), scores.ravel(), sample_weight=np.tile(weights[0], 2))
    assert compute_weighted_auc(*scores, weights)[0] == pytest.approx(expected)


@pytest.mark.parametrize("radial", [True, False])
def test_log_spectral_distance_is_6_db_for_doubled_amplitude_and_ignores_the_mean(storms, radial):
    power = [compute_power_spectra(images).mean(axis=0) for images in (storms.images, 2 * storms.images + 30)]
    assert compute_log_spectral_distance(*power, radial) == pytest.approx(6.0206, abs=1e-3)


def test_structure_statistics_match_known_values_for_a_cone_and_white_noise():
    radius = 4 * np.hypot(*np.indices((128, 128)) - 63.5)[None]  # km
    cone = compute_structure_statistics(radius, 4, True)
    assert cone["eye_contrast"][0] == pytest.approx(65.33 - 10.67, abs=0.3)  # each ring's mean radius
    assert cone["deviation_angle_variance"][0] < 1
    assert compute_structure_statistics(radius, 4, False)["eye_contrast"][0] < 0
    assert np.isnan(compute_structure_statistics(radius[:, 56:72, 56:72], 4, True)["eye_contrast"][0])
    noise = compute_structure_statistics(np.random.default_rng(0).normal(size=(20, 128, 128)), 4, True)
    assert noise["deviation_angle_variance"].mean() == pytest.approx(2700, rel=0.01)
    assert abs(noise["autocorrelation"].mean()) < 0.01


def test_structure_statistics_ignore_resolution_and_rotation_but_reflection_negates_handedness():
    large = serwed_jax.simulate(4, 9, 64).images[..., 0]
    small = large.reshape(-1, 32, 2, 32, 2).mean(axis=(2, 4))
    expected = compute_structure_statistics(large, 8, True)
    np.testing.assert_allclose(
        compute_structure_statistics(small, 16, True)["eye_contrast"], expected["eye_contrast"], atol=8
    )
    for transformed, sign in ((np.rot90(large, axes=(1, 2)), 1), (large[:, ::-1], -1)):
        np.testing.assert_allclose(
            compute_structure_statistics(transformed, 8, True)["handedness"], sign * expected["handedness"], atol=1e-5
        )


def test_gaussian_samples_match_the_mean_and_covariance_of_the_frames():
    rng = np.random.default_rng(0)
    images = rng.exponential(size=(200, 1, 3, 1)).cumsum(axis=2).astype(np.float32)
    samples = draw_gaussian_samples(images, np.zeros(200), np.zeros(20_000), rng)[:, 0, :, 0]
    np.testing.assert_allclose(samples.mean(axis=0), images.mean(axis=0).ravel(), atol=0.05)
    np.testing.assert_allclose(np.cov(samples.T), np.cov(images[:, 0, :, 0].T), rtol=0.06)


def test_find_nearest_returns_the_source_frame_of_a_copy_in_any_pose(storms):
    index, frame = TrainingIndex(storms.images, np.arange(192), np.arange(192) // 16), storms.images[37]
    rotated = scipy.ndimage.rotate(frame, 40, reshape=False, mode="nearest")
    copies = np.stack([np.rot90(frame), np.roll(np.rot90(frame, 3), (1, -2), (0, 1)), frame[:, ::-1], rotated])
    nearest = index.find_nearest(copies)
    assert list(nearest.row) == [37] * 4
    assert nearest.distance[:3].max() < 1e-4
    np.testing.assert_allclose(index.apply_pose(copies[2], nearest.pose[2]), frame, atol=1e-2)


@given(st.lists(st.sampled_from(["", "a", "b"])), st.lists(st.sampled_from(["", "a", "b"])))
def test_pair_rows_matches_strata_and_uses_no_row_twice(first, second):
    first_rows, second_rows = pair_rows(np.array(first, str), np.array(second, str))
    assert [first[row] for row in first_rows] == [second[row] for row in second_rows]
    assert (
        len(set(first_rows))
        == len(set(second_rows))
        == sum(min(first.count(name), second.count(name)) for name in "ab")
    )


def test_log_spectral_distance_ignores_a_constant_channel():
    power = np.dstack([np.ones((8, 8)), np.zeros((8, 8))])
    assert compute_log_spectral_distance(power, 10 * power) == pytest.approx(10)
