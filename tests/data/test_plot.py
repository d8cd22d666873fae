import io

import numpy as np
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.data.metadata import INFRARED_GREY, Channel, Metadata

KELVIN = Channel(name="ir", units="K", bright_is_cold=False)


def create_dataset(pixel_values, channel, **metadata):
    return Dataset(np.reshape(pixel_values, (1, 1, -1, 1)), metadata=Metadata(channels=(channel,), **metadata))


def list_texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def get_tile_colours(figure, index=0):
    return np.asarray(figure.axes[0].images[index].get_array())[0, :, :3].astype(int)


@pytest.mark.parametrize(
    ("channel", "warm_to_cold", "label", "limits"),
    [
        (KELVIN, [300, 247, 243, 200], "ir (K)", (180, 310)),
        (INFRARED_GREY, [20, 120, 135, 220], "infrared (grey level)", (0, 255)),
    ],
)
def test_infrared_colormap_colours_only_cold_cloud_in_either_polarity(channel, warm_to_cold, label, limits):
    dataset = create_dataset(warm_to_cold, channel)
    figure = dataset.plot()
    assert list(np.ptp(get_tile_colours(figure), axis=1) > 0) == [False, False, True, True]
    assert (figure.axes[1].get_xlabel(), figure.axes[1].get_xlim()) == (label, limits)
    grey = get_tile_colours(dataset.plot(colormap="grey"))
    assert not np.ptp(grey, axis=1).any()
    assert (np.diff(grey[:, 0]) > 0).all()


def test_unknown_polarity_is_grey_and_only_missing_pixels_have_a_colour():
    figure = create_dataset([0, 250, np.nan], Channel(name="image", limits=(0, 255))).plot()
    assert list(np.ptp(get_tile_colours(figure), axis=1) > 0) == [False, False, True]
    assert figure.axes[1].get_xlabel() == "image: grey, polarity unknown"


def test_each_channel_has_a_colour_bar_and_vector_components_are_centred_on_zero():
    channels = (Channel(name="u", units="m/s"), Channel(name="v", units="m/s"), Channel(name="p", units="hPa"))
    images = np.array([[[[-5, -20, 950], [30, 10, 1000]]]])
    figure = Dataset(images, metadata=Metadata(channels=channels, vector_pairs=((0, 1),))).plot()
    assert {axes.get_xlabel(): axes.get_xlim() for axes in figure.axes[1:]} == {
        "u (m/s)": (-30, 30),
        "v (m/s)": (-20, 20),
        "p (hPa)": (950, 1000),
    }


@pytest.mark.parametrize(("pixel_km", "label", "pixel_count"), [(8, "200 km", 25), (None, "20 px", 20)])
def test_scale_bar_has_the_length_of_its_label(pixel_km, label, pixel_count):
    figure = create_dataset(np.full(32, 250), KELVIN, pixel_km=pixel_km).plot()
    left, right, *_ = figure.axes[0].images[0].get_extent()
    assert label in list_texts(figure)
    assert np.ptp(figure.axes[0].lines[0].get_xdata()) / (right - left) == pytest.approx(pixel_count / 32)


@pytest.mark.parametrize("simulated", [False, True])
def test_only_generated_frames_are_marked_as_generated(simulated):
    table = pd.DataFrame({"id": list("abc"), "label": [r"$\x$"] * 3, "synthetic": [False, True, False]})
    figure = Dataset(np.zeros((3, 4, 4, 1)), table, Metadata(channels=(KELVIN,), simulated=simulated)).plot()
    figure.savefig(io.BytesIO())  # raises if the label is parsed as mathtext
    caption, *marks, _ = list_texts(figure)
    assert r"$\x$" in caption
    assert marks == (["simulated", "generated", "simulated"] if simulated else ["generated"])
    (mark,) = (text for text in figure.axes[0].texts if text.get_text() == "generated")
    left, right, *_ = figure.axes[0].images[1].get_extent()
    assert left < mark.get_position()[0] < right


def test_large_dataset_of_long_clips_is_subsampled():
    dataset = Dataset(np.zeros((1000, 15, 2, 2, 1)), metadata=Metadata(channels=(KELVIN,), clip_hours=3))
    figure = dataset.plot(1000)
    assert len(figure.axes[0].images) == 256
    assert list_texts(figure)[1:9] == [f"hour {hour}" for hour in range(0, 43, 6)]
    assert len(dataset.plot(2).axes[0].images) == 16


def test_ipython_displays_the_figure_without_pyplot(storms):
    figure = storms[:1].plot()
    assert set(DisplayFormatter().format(figure)[0]) == {"text/plain", "image/png"}
    assert figure.canvas.manager is None  # pyplot would display a figure that it manages a second time


def test_plot_rejects_invalid_arguments(storms):
    with pytest.raises(SerwedError, match="`colormap` must be 'grey' or 'infrared', got 'jet'"):
        storms.plot(colormap="jet")
    with pytest.raises(SerwedError, match="`n` must be an integer of at least 1, got 0"):
        storms.plot(0)
    with pytest.raises(SerwedError, match="no frames"):
        storms[:0].plot()


def test_infrared_png_is_in_colour_and_force_replaces_it_with_a_grey_png(storms, tmp_path):
    serwed_jax.save_dataset(storms[:2], tmp_path / "a.png", colormap="infrared")
    with Image.open(tmp_path / "a.png") as image:
        assert np.ptp(np.asarray(image.convert("RGB")), axis=-1).max() > 100
    serwed_jax.save_dataset(storms[:2], tmp_path / "a.png", force=True)
    with Image.open(tmp_path / "a.png") as image:
        assert image.mode == "L"


@pytest.mark.parametrize("name", ["a.npz", "a.gif", "images"])
def test_colormap_is_rejected_for_other_formats_before_the_run_is_loaded(storms, tmp_path, name):
    with pytest.raises(SerwedError, match=r"`colormap` applies only to a \.png"):
        serwed_jax.save_dataset(storms, tmp_path / name, colormap="infrared")
    with pytest.raises(SerwedError, match=r"`colormap` applies only to a \.png"):
        serwed_jax.sample(tmp_path / "missing-run", tmp_path / name, colormap="infrared")
    assert not list(tmp_path.iterdir())
