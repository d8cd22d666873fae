"""Structure statistics of storm-centred frames. Radii are in km, so they are independent of the resolution."""

from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float

Planes = Float[np.ndarray, "frame height width"]
AnyPlanes = Any  # NumPy or JAX, (..., height, width)
FrameValues = Float[np.ndarray, " frame"]

PROFILE_EDGES_KM = (0, 8, 16, 32, 48, 80, 128, 192)
_EYE_KM, _EYEWALL_KM = (0, 16), (48, 80)
_CORE_KM = 192
_AUTOCORRELATION_LAG_KM = 32
_MAX_SUPERSAMPLING = 8


@lru_cache(maxsize=32)
def compute_ring_weights(shape: tuple[int, ...], edges: tuple[float, ...]) -> np.ndarray:
    """Return each pixel's fraction of each ring's area, with shape (ring, H * W). `edges` are radii in pixels."""
    supersampling = min(_MAX_SUPERSAMPLING, max(1, 512 // max(shape)))
    south, east = ((np.arange(side * supersampling) + 0.5) / supersampling - side / 2 for side in shape)
    radius = np.hypot(south[:, None], east)
    ring_weights = []
    for inner, outer in pairwise(edges):
        # A ring that is too thin to contain a subpixel centre uses the nearest subpixels.
        distance = np.maximum(inner - radius, radius - outer).clip(0)
        area = (distance == distance.min()).reshape(shape[0], supersampling, shape[1], supersampling).sum(axis=(1, 3))
        ring_weights.append(area.ravel() / area.sum())
    return np.array(ring_weights, np.float32)


def compute_ring_means(planes: AnyPlanes, edges: tuple[float, ...]) -> Any:
    """Return the area-weighted mean between consecutive `edges` (radii in pixels), with shape (..., ring)."""
    pixels, weights = planes.reshape(*planes.shape[:-2], -1), compute_ring_weights(planes.shape[-2:], edges).T
    # At default precision, an accelerator rounds the operands by more than the differences between rings.
    return pixels @ weights if isinstance(pixels, np.ndarray) else pixels.dot(weights, precision="highest")


def compute_corner_means(planes: AnyPlanes) -> AnyPlanes:
    """Return the mean of the four pixels at each interior corner, with shape (..., H - 1, W - 1)."""
    row_sums = planes[..., 1:, :] + planes[..., :-1, :]
    return (row_sums[..., 1:] + row_sums[..., :-1]) / 4


def compute_corner_gradients(planes: AnyPlanes) -> tuple[AnyPlanes, AnyPlanes]:
    """Return the eastward and the northward gradient per pixel at each interior corner: (..., H - 1, W - 1) each."""
    eastward, northward = planes[..., 1:] - planes[..., :-1], planes[..., :-1, :] - planes[..., 1:, :]
    return (eastward[..., 1:, :] + eastward[..., :-1, :]) / 2, (northward[..., 1:] + northward[..., :-1]) / 2


def compute_corner_coordinates(shape: tuple[int, ...]) -> np.ndarray:
    """Return each interior corner's radius in pixels, and the cosine and sine of its angle from east."""
    south, east = np.meshgrid(*(np.arange(1, side) - side / 2 for side in shape), indexing="ij")
    radius = np.hypot(south, east)
    return np.array([radius, east / np.maximum(radius, 1e-9), -south / np.maximum(radius, 1e-9)], np.float32)


def compute_profile_edges(shape: tuple[int, ...], pixel_km: float | None) -> tuple[float, ...]:
    """Return the `PROFILE_EDGES_KM` that fit the view, in pixels.

    If `pixel_km` is unknown or fewer than two rings fit, all the edges are rescaled to fill the view.
    """
    view_radius = min(shape) / 2
    edges = tuple(edge / pixel_km for edge in PROFILE_EDGES_KM if edge <= view_radius * pixel_km) if pixel_km else ()
    return edges if len(edges) > 2 else tuple(view_radius * edge / PROFILE_EDGES_KM[-1] for edge in PROFILE_EDGES_KM)


def compute_eye_contrast(planes: Planes, pixel_km: float) -> FrameValues:
    """Return the mean at 48-80 km minus the mean within 16 km, or NaN if the view's radius is below 80 km."""
    if min(planes.shape[1:]) / 2 * pixel_km < _EYEWALL_KM[1]:
        return np.full(len(planes), np.nan)
    means = compute_ring_means(planes, tuple(edge / pixel_km for edge in (*_EYE_KM, *_EYEWALL_KM)))
    return means[:, 2] - means[:, 0]


def compute_eye_shape(planes: Planes, pixel_km: float) -> tuple[FrameValues, FrameValues]:
    """Return the eye's depth and its radius in km, or NaN if the view's radius is below 80 km.

    Within 80 km, each pixel's deficit is its distance below the mean at 48-80 km. The depth is the largest deficit
    within 48 km, so the eye may be off-centre. The radius is that of a disc of that depth with the same total deficit.
    """
    if min(planes.shape[1:]) / 2 * pixel_km < _EYEWALL_KM[1]:
        return np.full(len(planes), np.nan), np.full(len(planes), np.nan)
    inner_radius, outer_radius = (edge / pixel_km for edge in _EYEWALL_KM)
    deficit = np.maximum(compute_ring_means(planes, (inner_radius, outer_radius))[..., None] - planes, 0)
    is_inner = compute_ring_weights(planes.shape[1:], (0, inner_radius))[0] > 0
    depth = deficit.reshape(len(planes), -1)[:, is_inner].max(axis=1)
    mean_deficit = compute_ring_means(deficit, (0, outer_radius))[:, 0]
    area_fraction = mean_deficit / np.maximum(depth, mean_deficit).clip(1e-30)
    return depth, _EYEWALL_KM[1] * np.sqrt(area_fraction)


def compute_polar_gradients(planes: Planes, pixel_km: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the radial and the anticlockwise tangential gradient at each corner within 192 km: (frame, corner)."""
    radius, cosine, sine = compute_corner_coordinates(planes.shape[1:])
    is_in_core = (radius > 0) & (radius <= max(1.5, min(_CORE_KM / (pixel_km or 1e-9), min(planes.shape[1:]) / 2)))
    eastward, northward, cosine, sine = (
        values[..., is_in_core] for values in (*compute_corner_gradients(planes), cosine, sine)
    )
    return eastward * cosine + northward * sine, northward * cosine - eastward * sine


def compute_deviation_angle_variance(radial: np.ndarray, tangential: np.ndarray) -> FrameValues:
    """Return the variance in square degrees (Pineros et al. 2011): 0 for an axisymmetric storm, 2700 for noise."""
    angle = (np.degrees(np.arctan2(tangential, radial)) + 90) % 180 - 90
    return angle.var(axis=1)


def compute_handedness(radial: np.ndarray, tangential: np.ndarray) -> FrameValues:
    """Return the spiral direction of the bands, from -1 to 1. Rotation preserves it, and reflection negates it."""
    norm_product = np.sqrt((radial**2).sum(axis=1) * (tangential**2).sum(axis=1))
    return (radial * tangential).sum(axis=1) / np.maximum(norm_product, 1e-30)


def compute_autocorrelation(planes: Planes, pixel_km: float | None) -> FrameValues:
    """Return the spatial autocorrelation at a lag of 32 km, or of 1/16 of the view if `pixel_km` is unknown."""
    side = min(planes.shape[1:])
    lag = int(np.clip(round(_AUTOCORRELATION_LAG_KM / pixel_km if pixel_km else side / 16), 1, side // 2))
    centred = planes - planes.mean(axis=(1, 2), keepdims=True)
    vertical_covariance = (centred[:, lag:] * centred[:, :-lag]).mean(axis=(1, 2))
    horizontal_covariance = (centred[:, :, lag:] * centred[:, :, :-lag]).mean(axis=(1, 2))
    return (vertical_covariance + horizontal_covariance) / 2 / np.maximum(centred.var(axis=(1, 2)), 1e-30)


def compute_structure_statistics(
    planes: Planes, pixel_km: float | None, bright_is_cold: bool | None
) -> dict[str, FrameValues]:
    """Return each structure statistic by name, with one value per frame.

    "eye_contrast" and "eye_depth" are positive for a warm eye in any units. They and "eye_radius" (km) are NaN if
    `pixel_km` or `bright_is_cold` is unknown.
    """
    gradients = compute_polar_gradients(planes, pixel_km)
    eye_contrast = eye_depth = eye_radius = np.full(len(planes), np.nan)
    if pixel_km and bright_is_cold is not None:
        coldness = planes if bright_is_cold else -planes
        eye_contrast = compute_eye_contrast(coldness, pixel_km)
        eye_depth, eye_radius = compute_eye_shape(coldness, pixel_km)
    return {
        "eye_contrast": eye_contrast,
        "eye_depth": eye_depth,
        "eye_radius": eye_radius,
        "deviation_angle_variance": compute_deviation_angle_variance(*gradients),
        "handedness": compute_handedness(*gradients),
        "autocorrelation": compute_autocorrelation(planes, pixel_km),
        "mean_brightness": planes.mean(axis=(1, 2)),
    }
