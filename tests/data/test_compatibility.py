"""Every entry point rejects data whose units, channels or scale differ from the run's."""

from dataclasses import replace

import pytest

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.data.compatibility import require_compatible
from serwed_jax.data.metadata import Channel, Metadata

KELVIN = Channel(name="infrared", units="K", bright_is_cold=False)


def update_metadata(dataset, **changes):
    return replace(dataset, metadata=dataset.metadata.model_copy(update=changes))


MISMATCHES = {
    "has units 'K', expected 'grey level'": lambda storms: update_metadata(storms, channels=(KELVIN,)),
    "outside 0 to 255": lambda storms: Dataset(310 - storms.images / 2, storms.table),
    "indicates different units": lambda storms: Dataset(storms.images / 255, storms.table),
    "the view is 64 px, expected 128 px": lambda storms: update_metadata(storms, view=64, pixel_km=None),
    "the pixel size is 8 km": lambda storms: update_metadata(storms, pixel_km=8),
    r"shape is \(8, 8, 1\)": lambda storms: replace(storms, images=storms.images[:, ::2, ::2]),
}
ENTRY_POINTS = {
    "evaluate": lambda generator, data, out: serwed_jax.evaluate(generator, out, data=data),
    "augment": lambda generator, data, out: serwed_jax.augment(generator, out, data=data),
    "train": lambda generator, data, out: serwed_jax.train(data, out, start_from=generator.run.path),
    "distill": lambda generator, data, out: serwed_jax.distill(generator.run.path, out, data=data),
    "sample": lambda generator, data, out: serwed_jax.sample(replace(generator, data=data), out),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("message", MISMATCHES)
def test_incompatible_data_raises_a_specific_error_and_writes_no_output(
    generator, storms, tmp_path, message, entry_point
):
    with pytest.raises(SerwedError, match=message):
        ENTRY_POINTS[entry_point](generator, MISMATCHES[message](storms), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_evaluate_rejects_samples_in_different_units(storms):
    with pytest.raises(SerwedError, match="samples do not match the real frames: channel 0 has units 'K'"):
        serwed_jax.evaluate(data=storms, samples=update_metadata(storms, channels=(KELVIN,)))


def test_require_compatible_accepts_unit_aliases_and_rejects_swapped_channels():
    wind_fields = serwed_jax.simulate(1, 2, 8, fields="wind")
    east, north, pressure = wind_fields.metadata.channels

    def compare_channels(*channels):
        modified = replace(wind_fields, metadata=Metadata(channels=channels))
        return require_compatible(modified, wind_fields.metadata, wind_fields.images.shape[1:], None, "They differ")

    east_with_unit_alias = east.model_copy(update={"units": "m s**-1"})
    assert compare_channels(east_with_unit_alias, north, pressure).metadata.vector_pairs == ((0, 1),)
    with pytest.raises(SerwedError, match="channel 0 is 'v', expected 'u'"):
        compare_channels(north, east, pressure)


def test_prepare_rejects_sources_with_different_views(storms, tmp_path):
    for view in (64, 128):
        serwed_jax.save_dataset(update_metadata(storms, view=view, pixel_km=None), tmp_path / f"{view}.npz")
    with pytest.raises(SerwedError, match="view or pixel size"):
        serwed_jax.prepare([tmp_path / "64.npz", tmp_path / "128.npz"], tmp_path / "joined.npz")
