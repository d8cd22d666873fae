"""The built-in constraints, which are fitted to training frames and compute residuals of NumPy or JAX arrays."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from serwed_jax.data.columns import normalise_name
from serwed_jax.data.dataset import Dataset
from serwed_jax.physics.structure import (
    compute_corner_coordinates,
    compute_corner_gradients,
    compute_corner_means,
    compute_profile_edges,
    compute_ring_means,
)
from serwed_jax.physics.units import (
    KNOTS_PER_UNIT,
    METRES_PER_SECOND_PER_KNOT,
    POTENTIAL_PER_UNIT,
    compute_coriolis_parameter,
)

ConditionValues = Mapping[str, Any]  # numeric condition -> one value per image; NaN where the condition is masked
_DEFAULT_LATITUDE_RANGE = (0.0, 45.0)
_SURFACE_FACTOR_GRID = np.arange(0.4, 1.5, 0.005)
_WIND_BIN_KNOTS = 15
_EPSILON = 1e-20


class Law(BaseModel):
    """Base class of the built-in laws, which have the `name`, `residual` and `tolerance` of a `Constraint`.

    Each subclass has a classmethod `fit_frames`, which returns None if the frames do not meet its `requirements`.
    `tolerance` is the mean residual RMS of the training frames.
    """

    model_config = ConfigDict(frozen=True)

    requirements: ClassVar[str]
    tolerance: float = 0.0


class MassContinuity(Law):
    """Convergence balances frictional pumping out of the layer: divergence = -tan(inflow angle) x vorticity.

    The inflow angle is fitted. It is about 23 degrees at the surface, and 0 (no divergence) aloft.
    """

    requirements: ClassVar[str] = "a (u, v) pair of channels"
    name: Literal["mass_continuity"] = "mass_continuity"
    pair: tuple[int, int]  # channel indices of u and v
    inflow_degrees: float = 0.0

    @classmethod
    def fit_frames(cls, frames: Dataset) -> Self | None:
        if not frames.metadata.vector_pairs:
            return None
        pair = frames.metadata.vector_pairs[0]
        divergence, vorticity = cls(pair=pair)._compute_terms(frames.images)
        inflow_angle = np.arctan2(-np.mean(divergence * vorticity), np.mean(vorticity**2))
        return cls(pair=pair, inflow_degrees=float(np.degrees(inflow_angle)))

    def residual(self, images: Any, conditions: ConditionValues) -> Any:
        divergence, vorticity = self._compute_terms(images)
        inflow_angle = np.radians(self.inflow_degrees)
        return float(np.cos(inflow_angle)) * divergence + float(np.sin(inflow_angle)) * vorticity

    def _compute_terms(self, images: Any) -> tuple[Any, Any]:
        """Return the divergence and the vorticity, each divided by their joint RMS over the frame."""
        (du_dx, du_dy), (dv_dx, dv_dy) = (compute_corner_gradients(images[..., channel]) for channel in self.pair)
        divergence, vorticity = du_dx + dv_dy, dv_dx - du_dy
        joint_rms = ((divergence**2 + vorticity**2).mean(axis=(-2, -1), keepdims=True) + _EPSILON) ** 0.5
        return divergence / joint_rms, vorticity / joint_rms


class GradientWind(Law):
    """Gradient wind balance of the ring means: V^2 / r + f V = d(potential) / dr, with tangential wind `factor` x V.

    Friction reduces the fitted `factor` to about 0.75 at the surface. Unless 'lat' is a condition, each frame uses
    its least-squares Coriolis parameter f, clipped to the range of the training latitudes.
    """

    requirements: ClassVar[str] = "a (u, v) pair and a pressure or geopotential channel, with units and a pixel size"
    name: Literal["gradient_wind"] = "gradient_wind"
    pair: tuple[int, int]  # channel indices of u and v
    pressure: int  # channel index
    speed_unit: float  # in m/s
    potential_unit: float  # in m^2/s^2
    pixel_metres: float
    latitudes: tuple[float, float]  # minimum and maximum absolute latitude, in degrees
    factor: float = 1.0

    @classmethod
    def fit_frames(cls, frames: Dataset) -> Self | None:
        metadata, units = frames.metadata, [normalise_name(channel.units) for channel in frames.metadata.channels]
        pair = next((pair for pair in metadata.vector_pairs if units[pair[0]] in KNOTS_PER_UNIT), None)
        pressure_index = next((index for index, unit in enumerate(units) if unit in POTENTIAL_PER_UNIT), None)
        if pair is None or pressure_index is None or not metadata.pixel_km or min(frames.images.shape[-3:-1]) < 8:
            return None
        latitudes = frames.table.select_dtypes("number").get("lat", pd.Series([])).abs().dropna()
        law = cls(
            pair=pair,
            pressure=pressure_index,
            speed_unit=KNOTS_PER_UNIT[units[pair[0]]] * METRES_PER_SECOND_PER_KNOT,
            potential_unit=POTENTIAL_PER_UNIT[units[pressure_index]],
            pixel_metres=1000 * metadata.pixel_km,
            latitudes=(latitudes.min(), latitudes.max()) if len(latitudes) else _DEFAULT_LATITUDE_RANGE,
        )
        terms = law._compute_terms(frames.images)
        squared_errors = [np.mean(law._compute_imbalance(terms, factor, {}) ** 2) for factor in _SURFACE_FACTOR_GRID]
        return law.model_copy(update={"factor": float(_SURFACE_FACTOR_GRID[np.argmin(squared_errors)])})

    def residual(self, images: Any, conditions: ConditionValues) -> Any:
        return self._compute_imbalance(self._compute_terms(images), self.factor, conditions)

    def _compute_terms(self, images: Any) -> tuple[Any, Any, Any]:
        """Return the ring means of v^2 / r, v and d(potential) / dr, for the tangential wind v and r in pixels."""
        radius, cosine, sine = compute_corner_coordinates(images.shape[-3:-1])
        edges = tuple(range(1, min(images.shape[-3:-1]) // 2))
        east_wind, north_wind = (compute_corner_means(images[..., channel]) * self.speed_unit for channel in self.pair)
        tangential_wind = north_wind * cosine - east_wind * sine
        dp_dx, dp_dy = compute_corner_gradients(images[..., self.pressure])
        potential_gradient = (dp_dx * cosine + dp_dy * sine) * self.potential_unit
        centrifugal = tangential_wind**2 / np.maximum(radius, 0.5)
        return (
            compute_ring_means(centrifugal, edges),
            compute_ring_means(tangential_wind, edges),
            compute_ring_means(potential_gradient, edges),
        )

    def _compute_imbalance(self, terms: tuple[Any, Any, Any], factor: float, conditions: ConditionValues) -> Any:
        """Return the outward minus the inward acceleration in each ring, divided by their RMS over the rings."""
        centrifugal, wind, inward = terms[0] / factor**2, terms[1] / factor, terms[2]
        xp = inward.__array_namespace__()
        fitted_coriolis = (wind * (inward - centrifugal)).sum(axis=-1) / ((wind**2).sum(axis=-1) + 1e-6)
        coriolis = xp.clip(
            fitted_coriolis, *(self.pixel_metres * compute_coriolis_parameter(np.array(self.latitudes))).tolist()
        )
        if "lat" in conditions:
            conditioned_coriolis = self.pixel_metres * compute_coriolis_parameter(conditions["lat"])
            coriolis = xp.where(xp.isnan(conditioned_coriolis), coriolis.T, conditioned_coriolis).T
        outward = centrifugal + coriolis[..., None] * wind
        return (outward - inward) / ((outward**2 + inward**2).mean(axis=-1, keepdims=True) / 2 + _EPSILON) ** 0.5


class RadialStructure(Law):
    """An infrared frame's ring means match those of training frames of the same wind. The residual is their z-score."""

    requirements: ClassVar[str] = "single infrared frames with winds"
    name: Literal["radial_structure"] = "radial_structure"
    channel: int
    edges: tuple[float, ...]  # ring edges, in pixels
    winds: tuple[float, ...]  # mean wind of each wind bin, in knots
    means: tuple[tuple[float, ...], ...]  # (ring, wind bin)
    deviations: tuple[tuple[float, ...], ...]  # standard deviations, (ring, wind bin)

    @classmethod
    def fit_frames(cls, frames: Dataset) -> Self | None:
        infrared_indices = [
            index for index, channel in enumerate(frames.metadata.channels) if channel.bright_is_cold is not None
        ]
        if frames.has_clips or not infrared_indices or "wind" not in frames.table or frames.table["wind"].count() < 2:
            return None
        edges, wind = compute_profile_edges(frames.images.shape[1:3], frames.metadata.pixel_km), frames.table["wind"]
        profiles = pd.DataFrame(compute_ring_means(frames.images[..., infrared_indices[0]], edges))
        bins = profiles.groupby(wind // _WIND_BIN_KNOTS)
        # A bin with few storms underestimates the standard deviation, so half the pooled value is the lower bound.
        deviations = bins.std().fillna(0).clip((profiles - bins.transform("mean")).std() / 2 + 1e-6, axis=1)
        return cls(
            channel=infrared_indices[0],
            edges=edges,
            winds=wind.groupby(wind // _WIND_BIN_KNOTS).mean().tolist(),
            means=bins.mean().to_numpy().T.tolist(),
            deviations=deviations.to_numpy().T.tolist(),
        )

    def residual(self, images: Any, conditions: ConditionValues) -> Any:
        xp = images.__array_namespace__()
        wind = conditions.get("wind", xp.full(len(images), np.nan))
        mean, deviation = (
            xp.stack([xp.interp(xp.nan_to_num(wind), xp.asarray(self.winds), xp.asarray(ring)) for ring in rings], 1)
            for rings in (self.means, self.deviations)
        )
        return (
            xp.isfinite(wind)[:, None] * (compute_ring_means(images[..., self.channel], self.edges) - mean) / deviation
        )


BuiltInLaw = MassContinuity | GradientWind | RadialStructure
LAWS: dict[str, type[BuiltInLaw]] = {
    "mass_continuity": MassContinuity,
    "gradient_wind": GradientWind,
    "radial_structure": RadialStructure,
}
