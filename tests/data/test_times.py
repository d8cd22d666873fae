import numpy as np
import pandas as pd
import pytest
from helpers import make_track
from hypothesis import given
from hypothesis import strategies as st

from serwed_jax.data.times import add_wind_change, find_clip_rows


def test_wind_change_is_interpolated_within_a_storm_and_missing_at_its_end():
    table = pd.concat([make_track([0, 6, 12, 18, 36], [30, 40, np.nan, 50, 110]), make_track([60, 90], [20, 20], "b")])
    result = add_wind_change(table.iloc[::-1]).iloc[::-1]
    np.testing.assert_allclose(result["wind_change"], [40, 50, np.nan, np.nan, np.nan, 0, np.nan])
    assert result["rapid_intensification"].tolist() == [1, 1, pd.NA, pd.NA, pd.NA, 0, pd.NA]


@pytest.mark.parametrize(("gain", "expected_flag"), [(29.9, 0), (30, 1), (-40, 0)])
def test_rapid_intensification_requires_a_gain_of_at_least_30_knots(gain, expected_flag):
    assert add_wind_change(make_track([0, 24], [60.1, 60.1 + gain]))["rapid_intensification"][0] == expected_flag


def test_existing_wind_change_column_is_preserved():
    assert add_wind_change(make_track([0, 24], [30, 70]).assign(wind_change=7.0))["wind_change"].tolist() == [7, 7]


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 30)), min_size=1, max_size=40, unique=True))
def test_find_clip_rows_returns_exactly_the_evenly_spaced_sequences_of_each_storm(frames):
    frames += [("c", 0), ("c", 3), ("c", 6)]
    table = make_track([hour for _, hour in frames], np.zeros(len(frames)), [storm for storm, _ in frames])
    candidate_clips = [[(storm, hour + 3 * step) for step in range(3)] for storm, hour in frames]
    assert [[frames[row] for row in clip] for clip in find_clip_rows(table, 3, 3)] == [
        clip for clip in candidate_clips if set(clip) <= set(frames)
    ]
