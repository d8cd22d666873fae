import jax
import numpy as np

from serwed_jax.data.metadata import INFRARED_GREY, Channel, Metadata
from serwed_jax.data.rotation import rotate_images_90
from serwed_jax.estimator.augmentation import adjust_brightness
from serwed_jax.estimator.polar import GridPose, resample_to_polar

resample_image = jax.jit(resample_to_polar, static_argnums=2)


def test_rotating_a_frame_shifts_its_polar_grid():
    image, pairs = np.random.default_rng(0).normal(size=(16, 16, 3)).astype(np.float32), ((1, 2),)
    grid, rotated = (resample_image(frame, GridPose(0.0), pairs) for frame in (image, rotate_images_90(image, pairs)))
    np.testing.assert_allclose(rotated, np.roll(grid, len(grid) // 4, axis=0), atol=1e-4)


def test_an_anticlockwise_vortex_is_purely_tangential():
    north, east = np.meshgrid(np.arange(16.0, -17, -1), np.arange(-16.0, 17), indexing="ij")
    grid = resample_image(np.stack([-north, east], axis=-1), GridPose(0.3), ((0, 1),))[:, :20]
    np.testing.assert_allclose(grid[..., 0], 0, atol=1e-4)
    assert (np.diff(grid[..., 1], prepend=0) > 0).all()


def test_brightness_changes_leave_physical_channels_unchanged():
    channels = INFRARED_GREY, Channel(name="pressure", units="hPa"), Channel(name="u"), Channel(name="v")
    adjusted = adjust_brightness(np.ones(4), 0.5, 2, Metadata(channels=channels, vector_pairs=((2, 3),)))
    assert adjusted.tolist() == [3.5, 1, 1, 1]
