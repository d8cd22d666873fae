import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from serwed_jax.data.columns import normalise_table
from serwed_jax.loop.balance import compute_sampling_weights, compute_wind_jitter

TABLES = st.lists(st.tuples(st.sampled_from("abcdefghijkl"), st.integers(20, 170)), min_size=2, max_size=80).map(
    lambda rows: normalise_table(pd.DataFrame(rows, columns=["storm", "wind"]))
)


@given(TABLES, st.floats(0, 1), st.floats(1, 10))
def test_balancing_never_exceeds_its_cap(table, balance, cap):
    weights = compute_sampling_weights(table, balance, cap)
    assert weights.sum() == pytest.approx(1)
    assert weights.max() <= cap / len(table) * (1 + 1e-9)


def test_full_balance_makes_winds_and_their_storms_equally_likely():
    table = normalise_table(pd.DataFrame({"storm": list("aaaaaabbc"), "wind": [35] * 8 + [130]}))
    assert list(pd.Series(compute_sampling_weights(table, 1, 100)).groupby(table["storm"]).sum()) == pytest.approx(
        [0.25, 0.25, 0.5]
    )


def test_jitter_falls_in_proportion_to_the_storms_that_reach_a_wind():
    table = pd.DataFrame({"storm": list("aaabbcd"), "wind": [130, 90, 40, 90, 60, 60, 40]})
    assert list(compute_wind_jitter(table, 0.12, 2)) == pytest.approx([0.12, 0.12, 0.06, 0.12, 0.08, 0.08, 0.06])
    assert list(compute_wind_jitter(table, 0.12, None)) == pytest.approx([0.12] * 7)
    assert list(compute_wind_jitter(table[["wind"]], 0.12, 2)) == pytest.approx([0.12] * 7)


@given(TABLES, st.integers(1, 12))
def test_jitter_never_falls_as_the_wind_rises_and_accepts_missing_labels(table, storm_count):
    table.loc[0, "wind"], table.loc[1, "storm"] = None, None
    jitter = pd.Series(compute_wind_jitter(table, 0.5, storm_count))
    assert jitter[table["wind"].sort_values().index].is_monotonic_increasing
    assert jitter.between(0.5 / 12 - 1e-6, 0.5).all()
