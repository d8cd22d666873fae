import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from serwed_jax.ingest.views import View


@given(st.integers(4, 40), st.integers(4, 40))
def test_resampling_preserves_the_mean(source_size, target_size):
    frame = np.random.default_rng(source_size).random((source_size, source_size, 1))
    assert View((source_size, source_size), source_size, target_size).resample_frame(frame).mean() == pytest.approx(
        frame.mean(), abs=1e-5
    )
