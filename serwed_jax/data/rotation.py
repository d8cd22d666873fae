"""Rotations by 90 degrees, which preserve a storm's chirality, and north-south mirroring, which reverses it."""

import numpy as np

VectorPairs = tuple[tuple[int, int], ...]


def rotate_images_90[AnyArray](images: AnyArray, vector_pairs: VectorPairs = ()) -> AnyArray:
    """Rotate NumPy or JAX `images` (..., H, W, C) and their vector channels 90 degrees anticlockwise."""
    rotated = images.swapaxes(-3, -2)[..., ::-1, :, :]  # type: ignore[attr-defined]
    if not vector_pairs:
        return rotated
    source_channels, signs = np.arange(rotated.shape[-1]), np.ones(rotated.shape[-1], np.float32)
    for east, north in vector_pairs:
        source_channels[[east, north]], signs[east] = (north, east), -1
    return rotated[..., source_channels] * signs


def list_rotations[AnyArray](images: AnyArray, vector_pairs: VectorPairs = ()) -> list[AnyArray]:
    """Return `images` rotated by 0, 90, 180 and 270 degrees."""
    rotations = [images]
    for _ in range(3):
        rotations.append(rotate_images_90(rotations[-1], vector_pairs))
    return rotations


def mirror_to_northern(frames: np.ndarray, vector_pairs: VectorPairs = ()) -> np.ndarray:
    """Mirror southern-hemisphere `frames` (..., H, W, C) across the equator, so that storms rotate anticlockwise."""
    mirrored = frames[..., ::-1, :, :].copy()
    for _, north in vector_pairs:
        mirrored[..., north] *= -1
    return mirrored
