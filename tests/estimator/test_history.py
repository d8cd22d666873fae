import numpy as np
import pandas as pd
from helpers import make_track
from hypothesis import given
from hypothesis import strategies as st

from serwed_jax.estimator.history import summarise_history


def summarise_winds(table, is_usable=None):
    return summarise_history(
        table["wind"].to_numpy(), table, np.ones(len(table), bool) if is_usable is None else is_usable
    )


def test_history_has_known_window_means_and_depths():
    history = summarise_winds(make_track([0, 6, 12, 24, 100], [10, 20, 60, 30, 50]))
    np.testing.assert_allclose(history.means[2], [60, 40, 30, 30, 30])
    np.testing.assert_allclose(history.means[3], [30, 30, 45, 30, 30])
    assert history.depths.tolist() == [0, 1, 2, 3, 0]
    assert history.hours.tolist() == [0, 6, 12, 24, 0]


def test_history_skips_unusable_frames_and_frames_without_a_time():
    table = make_track([0, 3, np.nan, 6], [10, 999, 500, 20])
    history = summarise_winds(table, np.array([True, False, True, True]))
    assert history.means[:, 1].tolist() == [10, 999, 500, 15]


@given(st.lists(st.integers(0, 120), min_size=2, max_size=20, unique=True), st.integers(0, 1000))
def test_history_ignores_later_frames_other_storms_and_row_order(hours, seed):
    rng = np.random.default_rng(seed)
    table = make_track(sorted(hours), rng.uniform(20, 150, len(hours)))
    earlier = table.head(rng.integers(1, len(table)))
    mixed = pd.concat([table, table.assign(storm="b", wind=0.0)], ignore_index=True).sample(frac=1, random_state=seed)
    means = summarise_winds(mixed.reset_index(drop=True)).means[np.argsort(mixed.index)]
    np.testing.assert_allclose(means[: len(earlier)], summarise_winds(earlier).means)
