import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from serwed_jax.data.columns import normalise_table
from serwed_jax.sampling.rare_end import choose_sample_count, draw_rare_values

TABLES = st.lists(st.tuples(st.sampled_from("abcdefghijkl"), st.integers(20, 170)), min_size=2, max_size=80).map(
    lambda rows: normalise_table(pd.DataFrame(rows, columns=["storm", "wind"]))
)


@given(TABLES, st.integers(1, 500))
def test_draw_rare_values_returns_n_winds_within_data_range(table, n):
    winds = draw_rare_values(table, n, "wind", np.random.default_rng(0))
    assert len(winds) == n
    assert table["wind"].min() <= winds.min() <= winds.max() <= table["wind"].max()


def test_draw_rare_values_prioritises_smallest_classes():
    table = pd.DataFrame({"label": list("a" * 20 + "b" * 5 + "c")})
    assert draw_rare_values(table, 8, "label", np.random.default_rng(0)).value_counts().to_dict() == {"c": 6, "b": 2}


def test_filled_bins_rise_fourfold_from_the_median_to_the_highest_wind():
    table = pd.DataFrame({"wind": [40, 50, 70.0]})
    winds = draw_rare_values(table, 100_000, "wind", np.random.default_rng(0))
    counts = winds.value_counts()[[52, 57, 62, 67]]
    np.testing.assert_allclose(counts / 2000, [1, 2, 3, 4], rtol=0.1)


def test_small_datasets_get_more_samples_per_frame():
    assert list(map(choose_sample_count, (100, 4000, 10_000))) == [900, 20_000, 30_000]
