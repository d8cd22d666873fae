import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from serwed_jax import Dataset, SerwedError
from serwed_jax.data.columns import normalise_table
from serwed_jax.data.provenance import FrameSet, Provenance
from serwed_jax.splits.holdout import compute_held_out_mask
from serwed_jax.splits.storms import StormIndex

TABLES = st.lists(st.tuples(st.sampled_from("abcdefghijkl"), st.integers(20, 170)), min_size=2, max_size=80).map(
    lambda rows: normalise_table(pd.DataFrame(rows, columns=["storm", "wind"]))
)


def split_table(table, holdout, fraction=0.3, inherited=None):
    dataset = Dataset(np.zeros((len(table), 4, 4, 1)), table)
    return compute_held_out_mask(
        dataset, StormIndex.index_dataset(dataset), holdout, fraction, inherited or Provenance()
    )


@given(TABLES)
def test_default_split_has_disjoint_storms_and_every_class_in_training(table):
    mask = split_table(table, None)
    assert not set(table["storm"][mask]) & set(table["storm"][~mask])
    assert set(table["label"][~mask]) == set(table["label"])


def test_holdout_rejects_an_unknown_storm(storms):
    with pytest.raises(SerwedError, match="no storm sim999"):
        split_table(storms.table, ["sim999"])


def make_table(strong_frame_counts, weaker_count=15):
    """Return storms that peak at 100, 101, ... kt with the given counts of strong frames, and weaker storms."""
    rows = [(f"strong{index}", 100 + index) for index, count in enumerate(strong_frame_counts) for _ in range(count)]
    rows += [(f"strong{index}", 40) for index in range(len(strong_frame_counts))]
    rows += [(f"weak{index}", 40 + 3 * index) for index in range(weaker_count)]
    return normalise_table(pd.DataFrame(rows, columns=["storm", "wind"]))


@pytest.mark.parametrize(
    ("strong_frame_counts", "fraction", "expected_storm_count", "min_frame_count"),
    [
        ([10] * 9, 0.1, 3, 30),
        ([7, 1, 1, 7, 1, 1, 6, 1, 50], 0.1, 3, 20),  # only one set of three reaches 20 without the strongest
        ([5] * 9, 0.1, 4, 20),
        ([2] * 9, 0.1, 3, 6),  # 20 frames are unreachable
        ([10] * 9, 0.9, 6, 60),
    ],
)
def test_default_split_holds_out_strong_storms(strong_frame_counts, fraction, expected_storm_count, min_frame_count):
    table = make_table(strong_frame_counts)
    held_out = table[split_table(table, None, fraction)]
    strong_frames = held_out[held_out["wind"] >= 96]
    assert strong_frames["storm"].nunique() == expected_storm_count
    assert len(strong_frames) >= min_frame_count
    assert "strong8" not in set(held_out["storm"])
    assert held_out["storm"].str.startswith("weak").sum() >= 2


def test_default_split_is_not_enlarged_with_eight_strong_storms_or_a_fraction_of_zero():
    table = make_table([10] * 8)
    assert table["storm"][split_table(table, None, 0.1)].nunique() == 3
    assert not split_table(make_table([10] * 9), None, 0).any()


def test_default_split_skips_strong_storms_that_the_initial_weights_were_trained_on():
    table, seen_storms = make_table([10] * 9), tuple(f"strong{index}" for index in range(5))
    mask = split_table(table, None, 0.1, Provenance(trained=FrameSet(storms=seen_storms)))
    assert set(table["storm"][mask & (table["wind"] >= 96)]) == {"strong5", "strong6", "strong7"}
