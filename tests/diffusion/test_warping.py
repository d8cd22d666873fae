import jax
import numpy as np
import pytest

from serwed_jax.data.rotation import rotate_images_90
from serwed_jax.diffusion.warping import warp_image, warp_image_randomly
from serwed_jax.metrics.spectra import compute_power_spectra, compute_radial_power

NO_STRAIN_OR_SHIFT = {"strain": np.zeros(3), "shift": np.zeros(2)}


@pytest.mark.parametrize("rotation_count", range(4))
def test_warp_by_right_angles_matches_rotate_images_90_including_vectors(rotation_count):
    image, vector_pairs = np.random.default_rng(0).normal(size=(8, 8, 3)).astype(np.float32), ((1, 2),)
    expected = image[None]
    for _ in range(rotation_count):
        expected = rotate_images_90(expected, vector_pairs)
    np.testing.assert_allclose(
        warp_image(image, rotation_count * np.pi / 2, vector_pairs=vector_pairs, **NO_STRAIN_OR_SHIFT),
        expected[0],
        atol=1e-5,
    )


def test_vortex_is_invariant_under_arbitrary_rotation():
    south, east = np.indices((32, 32), np.float32) - 15.5
    vortex = np.stack([south, east], axis=-1)  # anticlockwise, since north is up
    rotated = warp_image(vortex, 0.6, vector_pairs=((0, 1),), **NO_STRAIN_OR_SHIFT)
    np.testing.assert_allclose(rotated[8:24, 8:24], vortex[8:24, 8:24], atol=0.15)


def test_zoom_scales_the_width_of_a_gaussian():
    squared_radii = ((np.indices((32, 32), np.float32) - 15.5) ** 2).sum(axis=0)[..., None]
    zoomed = warp_image(np.exp(-squared_radii / 18), 0.0, np.array([np.log(1.5), 0, 0]), np.zeros(2))
    np.testing.assert_allclose(zoomed, np.exp(-squared_radii / 18 / 1.5**2), atol=0.03)


def test_rotation_preserves_high_frequency_power():
    noise = np.random.default_rng(0).normal(size=(32, 32, 32, 1)).astype(np.float32)
    rotated = np.stack([warp_image(image, 0.5, **NO_STRAIN_OR_SHIFT) for image in noise])
    assert compute_radial_power(compute_power_spectra(rotated).mean(axis=0))[8:14].mean() == pytest.approx(1, abs=0.15)


def test_missing_pixel_does_not_propagate():
    image = np.ones((9, 9, 1), np.float32)
    image[4, 4] = np.nan
    np.testing.assert_allclose(warp_image(image, 0.3, **NO_STRAIN_OR_SHIFT), image, atol=1e-5)


def test_warp_code_is_zero_exactly_when_the_frame_is_unchanged(storms):
    keys = jax.random.split(jax.random.key(0), 400)
    images, warp_codes = jax.vmap(lambda key: warp_image_randomly(storms.images[0], key, 0.75, 0.15, ()))(keys)
    is_unchanged = (images == storms.images[0]).all(axis=(1, 2, 3))
    np.testing.assert_array_equal(is_unchanged, ~warp_codes.any(axis=1))
    assert is_unchanged.mean() == pytest.approx(0.25, abs=0.06)
