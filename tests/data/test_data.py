import numpy as np
import pandas as pd
import pytest

from serwed_jax.data.contexts import Contexts
from serwed_jax.data.labels import classify_winds
from serwed_jax.data.rotation import rotate_images_90
from serwed_jax.data.scaling import fit_scaler


def test_wind_classes_include_their_upper_bounds():
    assert list(classify_winds(pd.Series([45, 46, 80, 81, 110, 111, 150, 151]))) == [0, 1, 1, 2, 2, 3, 3, 4]


def test_vortex_is_invariant_under_90_degree_rotation():
    north, east = np.meshgrid(np.arange(2.0, -3, -1), np.arange(-2.0, 3), indexing="ij")
    vortex = np.stack([-north, east], axis=-1)
    np.testing.assert_array_equal(rotate_images_90(vortex, ((0, 1),)), vortex)


def test_contexts_are_independent_of_row_order(storms):
    shuffled = storms.table.sample(frac=1, random_state=0)
    contexts = Contexts.fit_clusters(storms.table).assign_contexts(storms.table)
    assert Contexts.fit_clusters(shuffled).assign_contexts(storms.table).equals(contexts)
    assert contexts.groupby("context")["ocean"].first().is_monotonic_increasing


@pytest.mark.parametrize(("kind", "axes"), [("channel", (0, 1, 2)), ("pixel", 0)])
def test_scaler_standardises_and_round_trips(storms, kind, axes):
    scaler = fit_scaler(np.array_split(storms.images, 3), storms.metadata, kind)
    scaled = scaler.scale_images(storms.images)
    np.testing.assert_allclose(scaled.mean(axis=axes), 0, atol=1e-4)
    np.testing.assert_allclose(scaled.std(axis=axes), 1, atol=1e-3)
    np.testing.assert_allclose(scaler.unscale_images(scaled), storms.images, atol=1e-3)
