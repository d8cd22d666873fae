"""Content signatures of frames, invariant to renaming, 90-degree rotation, mirroring and file format."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from serwed_jax.data.provenance import SIGNATURE_LENGTH
from serwed_jax.data.rotation import VectorPairs

_FREQUENCY_COUNT = math.isqrt(SIGNATURE_LENGTH)  # along each axis
# 8-bit rounding and JPEG at quality 100 move an orthonormal coefficient by about 0.4. Frames of different real storms
# are 26 tolerances apart or more at the default view, and 5 at the paper's.
_ABSOLUTE_TOLERANCE = 0.65 * SIGNATURE_LENGTH**0.5
_RELATIVE_TOLERANCE = 0.03
_MIN_CONTRAST = 1e-6  # relative to the DC coefficient; a constant frame identifies no storm


class Signatures(NamedTuple):
    values: np.ndarray  # (signature, SIGNATURE_LENGTH), float32
    rows: np.ndarray  # the dataset row per signature; a clip has one signature per frame, and a constant frame has none

    def find_original_rows(self) -> np.ndarray:
        """Return, for each signature, the first row that holds the same frame."""
        return self.rows[match_signatures(self.values, self.values)]


def compute_signatures(blocks: Iterable[np.ndarray], vector_pairs: VectorPairs) -> Signatures:
    """Return the magnitudes of each frame's lowest cosine coefficients, for blocks (N, H, W, C) or (N, K, H, W, C).

    Mirroring changes only the coefficients' signs, and a transposition swaps (u, v) with (v, u), so each such pair is
    sorted. The signs are discarded, so the image cannot be reconstructed from a signature.
    """
    signature_blocks, frames_per_row = [np.zeros((0, SIGNATURE_LENGTH), np.float32)], 1
    for block in blocks:
        planes = _merge_channels(block.reshape(-1, *block.shape[-3:]), vector_pairs)
        row_basis, column_basis = map(_make_cosine_basis, planes.shape[1:])
        magnitudes = np.abs(row_basis @ planes @ column_basis.T)
        smaller, larger = np.sort([magnitudes, magnitudes.swapaxes(1, 2)], axis=0)
        signature_blocks.append(np.where(np.tri(_FREQUENCY_COUNT), smaller, larger).reshape(len(planes), -1))
        frames_per_row = len(planes) // len(block)
    values = np.concatenate(signature_blocks, dtype=np.float32)
    indices = np.flatnonzero(_compute_contrast(values) > _MIN_CONTRAST * values[:, 0])
    return Signatures(values[indices], indices // frames_per_row)


def match_signatures(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return, for each of `queries`, the index of the first equal signature in `references`, or -1."""
    from scipy.spatial import KDTree  # imported lazily: the import is slow, and `info` does not need it

    if not len(queries) or not len(references):
        return np.full(len(queries), -1)
    # Without `unique`, n copies of one frame would return n^2 neighbours.
    unique_references, first_indices = np.unique(references, axis=0, return_index=True)
    tolerances = np.minimum(_RELATIVE_TOLERANCE * _compute_contrast(queries), _ABSOLUTE_TOLERANCE)
    neighbours = KDTree(unique_references).query_ball_point(queries, tolerances)
    return np.array([first_indices[indices].min() if indices else -1 for indices in neighbours])


def _compute_contrast(signatures: np.ndarray) -> np.ndarray:
    return np.linalg.norm(signatures[:, 1:].astype(np.float64), axis=1)


def _make_cosine_basis(side: int) -> np.ndarray:
    frequencies = np.arange(_FREQUENCY_COUNT)[:, None]
    basis = np.cos(np.pi * frequencies * (np.arange(side) + 0.5) / side)
    return basis * np.sqrt(np.where(frequencies, 2, 1) / side) * (frequencies < side)


def _merge_channels(frames: np.ndarray, vector_pairs: VectorPairs) -> np.ndarray:
    """Sum the scalar channels and the vectors' magnitudes. Missing pixels are set to the frame's channel mean."""
    frames = frames.astype(np.float64)
    if not (is_finite := np.isfinite(frames)).all():
        sums = frames.sum(axis=(1, 2), keepdims=True, where=is_finite)
        frames = np.where(is_finite, frames, sums / is_finite.sum(axis=(1, 2), keepdims=True).clip(1))
    for east, north in vector_pairs:
        u, v = frames[..., east], frames[..., north]
        frames[..., east] = np.hypot(u, v)
        frames[..., north] = 0
    return frames.sum(axis=-1)
