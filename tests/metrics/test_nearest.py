"""Compares the approximate search of large training sets with known sources and with the exhaustive search."""

import numpy as np
import pytest
import scipy.ndimage

from serwed_jax.metrics import nearest
from serwed_jax.metrics.nearest import TrainingIndex

FRAME_COUNT = nearest._MAX_EXHAUSTIVE_FRAMES + 100
ROWS = np.arange(FRAME_COUNT)
GROUPS = ROWS // 100
VECTOR_PAIRS = ((0, 1),)


@pytest.fixture(scope="module")
def frames():
    """Return independent smooth (u, v) fields of unit variance, so that no frame resembles the adjacent rows."""
    noise = np.random.default_rng(0).standard_normal((FRAME_COUNT, 16, 16, 2), np.float32)
    fields = scipy.ndimage.gaussian_filter(noise, 2.5, mode="wrap", axes=(1, 2))
    return fields / fields.std()


@pytest.fixture(scope="module")
def index(frames):
    return TrainingIndex(frames, ROWS, GROUPS, VECTOR_PAIRS)


def rotate_vector_fields(fields, degrees):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotated = scipy.ndimage.rotate(fields, degrees, axes=(1, 2), reshape=False, order=1, mode="nearest")
    return rotated @ np.array([[cosine, sine], [-sine, cosine]])


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda fields: fields, id="identity"),
        pytest.param(lambda fields: rotate_vector_fields(fields, 127), id="rotation"),
        pytest.param(lambda fields: np.roll(fields, (2, -1), (1, 2)), id="shift"),
        pytest.param(lambda fields: fields[:, ::-1] * [1, -1], id="reflection"),
    ],
)
def test_approximate_search_returns_the_source_row_of_noisy_copies(frames, index, transform):
    source_rows = ROWS[::200]
    copies = np.random.default_rng(1).normal(transform(frames[source_rows]), 0.1).astype(np.float32)
    np.testing.assert_array_equal(index.find_nearest(copies).row, source_rows)


def test_approximate_search_skips_excluded_groups_and_matches_exhaustive_ratios(frames, index, monkeypatch):
    monkeypatch.setattr(nearest, "_MAX_EXHAUSTIVE_FRAMES", FRAME_COUNT)
    queries, excluded_groups = frames[::80], GROUPS[::80]
    expected = TrainingIndex(frames, ROWS, GROUPS, VECTOR_PAIRS).find_nearest(queries, excluded_groups)
    actual = index.find_nearest(queries, excluded_groups)
    assert (GROUPS[actual.row] != excluded_groups).all()
    assert (actual.row == expected.row).mean() >= 0.9
    quantiles = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(np.quantile(actual.ratio, quantiles), np.quantile(expected.ratio, quantiles), atol=0.01)


def test_approximate_search_result_is_independent_of_the_other_queries(frames, index):
    queries, excluded_groups = frames[::100], GROUPS[::100]
    batch_result = index.find_nearest(queries, excluded_groups)
    for query in (0, 40, 80):
        single_result = index.find_nearest(queries[[query]], excluded_groups[[query]])
        np.testing.assert_allclose(np.ravel(single_result), np.array(batch_result)[:, query], rtol=1e-6)


def test_search_is_exhaustive_if_the_shortlist_has_fewer_than_three_storms(frames):
    # Storms 1 and 2 have one frame each, at distances of about 20 and 40 from all frames of storm 0.
    images, groups = frames[..., :1].copy(), np.zeros(FRAME_COUNT, int)
    images[-2:], groups[-2:] = np.reshape([20, 40], (2, 1, 1, 1)), [1, 2]
    result = TrainingIndex(images, ROWS, groups).find_nearest(np.zeros_like(images[:1]), np.array([0]))
    assert result.row[0] == FRAME_COUNT - 2
    assert result.ratio[0] == pytest.approx(0.5, abs=1e-3)


def test_approximate_search_accepts_identical_training_frames():
    images = np.ones((FRAME_COUNT, 8, 8, 1), np.float32)
    result = TrainingIndex(images, ROWS, GROUPS).find_nearest(images[:2], np.array([0, 1]))
    assert result.row.tolist() == [100, 0]
    assert result.distance.tolist() == [0, 0]
