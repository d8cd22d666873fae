import numpy as np
import pytest

from serwed_jax.estimator.regression import FlaxEstimator


@pytest.mark.usefixtures("optimised")
def test_flax_estimator_learns_and_applies_sample_weights(storms):
    training, test = storms.select(slice(128)), storms.select(slice(128, None))
    predictions = FlaxEstimator(150).fit(training.images, training["wind"]).predict(test.images)
    assert np.sqrt(np.mean((predictions - test["wind"]) ** 2)) < 0.5 * test["wind"].std()
    weighted = (
        FlaxEstimator(150).fit(training.images, training["wind"], 1.0 * (training["wind"] > 90)).predict(test.images)
    )
    assert weighted.mean() > predictions.mean() + 10


def test_flax_estimator_repr_is_that_of_saved_study_plans():
    expected = "FlaxDetector(steps=1500, vector_pairs=(), random_state=0, weight_decay=0.05, dropout=0.0)"
    assert repr(FlaxEstimator(1500)) == expected
