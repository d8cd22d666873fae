"""Density and coverage (Naeem et al. 2020)."""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

NEIGHBOUR_COUNT = 5


def compute_neighbour_radii(points: np.ndarray, neighbour_count: int = NEIGHBOUR_COUNT) -> np.ndarray:
    """Return the radius around each point that contains `neighbour_count` of the other points."""
    rank = min(neighbour_count, len(points) - 1)
    return np.partition(euclidean_distances(points), rank, axis=1)[:, rank]


def compute_density_and_coverage(
    real: np.ndarray, radii: np.ndarray, other: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each real point's term of the density and of the coverage. The scores are the terms' means."""
    neighbour_counts = (euclidean_distances(real, other) < radii[:, None]).sum(axis=1)
    return neighbour_counts * len(real) / (NEIGHBOUR_COUNT * len(other)), (neighbour_counts > 0).astype(float)
