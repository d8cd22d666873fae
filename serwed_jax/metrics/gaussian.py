"""A baseline that needs no network: a multivariate Gaussian fitted to the training frames."""

import numpy as np

from serwed_jax.data.rotation import VectorPairs, list_rotations
from serwed_jax.metrics.strata import subsample_rows

_MAX_FITTED_FRAMES = 1000


def draw_gaussian_samples(
    images: np.ndarray,
    strata: np.ndarray,
    requested_strata: np.ndarray,
    rng: np.random.Generator,
    vector_pairs: VectorPairs = (),
) -> np.ndarray:
    """Draw one sample per entry of `requested_strata`, with the mean and full covariance of that stratum's `images`.

    A Gaussian linear combination of the centred frames has exactly their covariance, so the matrix is never formed.
    """
    samples = np.zeros((len(requested_strata), *images.shape[1:]), np.float32)
    for stratum in np.unique(requested_strata):
        rows = np.flatnonzero(strata == stratum)
        frames = images[subsample_rows(rows if len(rows) else np.arange(len(images)), _MAX_FITTED_FRAMES)]
        if frames.shape[1] == frames.shape[2]:
            frames = np.concatenate(list_rotations(frames, vector_pairs))
        coefficients = (
            rng.standard_normal(((requested_strata == stratum).sum(), len(frames)), np.float32) / len(frames) ** 0.5
        )
        samples[requested_strata == stratum] = frames.mean(axis=0) + np.tensordot(
            coefficients, frames - frames.mean(axis=0), 1
        )
    return samples
