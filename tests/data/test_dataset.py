import numpy as np
import pandas as pd
import pytest

from serwed_jax import Dataset, SerwedError


def test_dataset_indexing_returns_rows_or_a_column(storms):
    mask = storms["wind"] > 100
    for key, rows in (
        (mask, mask),
        (storms.table["wind"] > 100, mask),
        (slice(4), slice(4)),
        (0, [0]),
        ([3, 1], [3, 1]),
    ):
        np.testing.assert_array_equal(storms[key].images, storms.images[rows])
        np.testing.assert_array_equal(storms[key]["id"], storms["id"][rows])
    with pytest.raises(SerwedError, match="select"):
        storms[:, 0]


def test_synthetic_column_parses_booleans_and_rejects_other_text(storms):
    assert list(Dataset(storms.images[:2], pd.DataFrame({"synthetic": ["False", "TRUE"]})).is_synthetic) == [
        False,
        True,
    ]
    with pytest.raises(SerwedError, match="'synthetic' must be true or false, got 'wahr'"):
        Dataset(storms.images[:1], pd.DataFrame({"synthetic": ["wahr"]}))
