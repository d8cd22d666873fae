"""The principal components of smooth fields. Reading a run imports this module, so it does not import JAX."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

_MAX_COMPONENTS = 512
_MIN_VARIANCE = 1e-6
_MIN_RESIDUAL_FRACTION = 1e-4  # keeps the conditional variance positive in float32


class Components(NamedTuple):
    """A Gaussian model of flattened, scaled images. The field names are keys of a run's `arrays.npz`."""

    component_mean: Float[np.ndarray, " value"]
    component_basis: Float[np.ndarray, "component value"]  # orthonormal rows
    component_variance: Float[np.ndarray, " component"]
    # Linear maps from the encoded conditions to the coefficients' mean, and to the variance that this mean explains.
    component_slopes: Float[np.ndarray, "feature component"]
    component_explained_variance: Float[np.ndarray, "feature component"]

    def project_images(self, images: Any) -> Any:
        """Return the (batch, component) coefficients of `images`, a JAX array with the mean subtracted."""
        return images.reshape(len(images), -1).dot(self.component_basis.T, precision="highest")

    def combine_components(self, coefficients: Any, shape: tuple[int, ...]) -> Any:
        """Return the images of `shape` that have `coefficients`, a JAX array."""
        return (self.component_mean + coefficients.dot(self.component_basis, precision="highest")).reshape(shape)

    def reconstruct_images(self, images: Any) -> Any:
        """Return the nearest images in the components' span. `images` is a JAX array."""
        coefficients = self.project_images(images - self.component_mean.reshape(images.shape[1:]))
        return self.combine_components(coefficients, images.shape)

    def compute_residual_rms(self, images: np.ndarray) -> float:
        """Return the RMS of the part of `images` that lies outside the components' span."""
        centred = images.reshape(len(images), -1) - self.component_mean
        return math.sqrt(np.mean((centred - centred @ self.component_basis.T @ self.component_basis) ** 2))


def fit_components(images: np.ndarray, conditions: np.ndarray, wind_index: int | None) -> Components:
    """Return the principal components of the scaled `images`, except those of negligible variance.

    Their coefficients are regressed on the wind, which is encoded in `conditions` as a presence flag at `wind_index`
    and a standardised value after it.
    """
    from sklearn.utils.extmath import randomized_svd

    values = images.reshape(len(images), -1)
    mean = values.mean(axis=0, dtype=np.float64).astype(np.float32)
    vectors, singular_values, basis = randomized_svd(values - mean, _MAX_COMPONENTS, n_iter=0, random_state=0)
    count = max(1, int(np.count_nonzero(singular_values**2 / len(values) > _MIN_VARIANCE)))
    coefficients = (vectors * singular_values)[:, :count]
    variance = np.maximum(coefficients.var(axis=0), _MIN_VARIANCE)
    slopes, explained_variance = np.zeros((2, conditions.shape[1], count), np.float32)
    if wind_index is not None and (has_wind := conditions[:, wind_index] > 0).any():
        winds = conditions[has_wind, wind_index : wind_index + 2]
        slopes[wind_index : wind_index + 2] = np.linalg.lstsq(winds, coefficients[has_wind])[0]
        residual_variance = (coefficients - conditions @ slopes)[has_wind].var(axis=0)
        explained_variance[wind_index] = variance - np.maximum(residual_variance, _MIN_RESIDUAL_FRACTION * variance)
    return Components(mean, basis[:count], variance, slopes, explained_variance)
