from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import serwed_jax
from serwed_jax import SerwedError, SerwedWarning
from serwed_jax.data.metadata import Channel

pytestmark = [
    pytest.mark.usefixtures("optimised"),
    pytest.mark.filterwarnings("ignore:The (view|pixel size)|There is no .lat"),
]
VALUE_COLUMNS = ["wind", "wind_low", "wind_high", "strong_probability"]


def write_raw_frames(directory, storms, margin=4, factor=2, **columns):
    """Write unlabelled frames at `factor` times the resolution and with a margin. Return the options to read them."""
    images = np.pad(storms.images.repeat(factor, 1).repeat(factor, 2), [(0, 0), *[(margin, margin)] * 2, (0, 0)])
    np.save(directory / "frames.npy", images)
    storms.table[["id", "storm", "relative_time"]].assign(**columns).to_csv(directory / "table.csv", index=False)
    return {
        "sources": directory / "frames.npy",
        "table": directory / "table.csv",
        "pixel_km": storms.metadata.pixel_km / factor,
    }


def test_raw_southern_frames_at_another_scale_give_the_estimates_of_prepared_ones(estimator, storms, tmp_path):
    options = write_raw_frames(tmp_path, replace(storms, images=storms.images[:, ::-1]), lat=-15)
    with pytest.warns(SerwedWarning, match="mirrored"):
        estimates = serwed_jax.estimate_wind(estimator, **options)
    np.testing.assert_allclose(estimates[VALUE_COLUMNS], estimator.predict_wind(storms)[VALUE_COLUMNS], atol=1e-2)


def test_an_estimate_depends_on_earlier_frames_but_not_on_later_ones_or_labels(estimator, storms):
    expected = estimator.predict_wind(storms[:16])[VALUE_COLUMNS]
    unlabelled = replace(storms, table=storms.table.drop(columns=["wind", "label"]))
    np.testing.assert_allclose(estimator.predict_wind(unlabelled[:9])[VALUE_COLUMNS], expected[:9], atol=1e-3)
    alone, without_history = estimator.predict_wind(storms[8]), estimator.predict_wind(storms[:9], history=False)
    assert alone["wind"][0] == pytest.approx(without_history["wind"][8], abs=1e-3)
    assert alone["wind"][0] != pytest.approx(expected["wind"][8], abs=1e-2)


def test_corrupted_frames_are_marked_and_do_not_enter_later_estimates(estimator, storms):
    images = storms.images[:32].copy()
    images[2], images[3], images[4] = 128, np.random.default_rng(0).uniform(0, 255, images[3].shape), 255 - images[4]
    images[5, 6:10] = np.nan
    estimates = estimator.predict_wind(replace(storms[:32], images=images))
    assert np.flatnonzero(estimates["out_of_distribution"]).tolist() == [2, 3, 4, 5]
    expected = estimator.predict_wind(storms[[0, 1, 6]])
    assert estimates["wind"][6] == pytest.approx(expected["wind"][2], abs=1e-3)


@pytest.mark.parametrize(
    ("channel", "message"),
    [
        (Channel(name="infrared", units="K"), "has units 'K'"),
        (Channel(name="infrared", bright_is_cold=False), "bright_is_cold=False"),
    ],
)
def test_other_units_or_polarity_are_refused(estimator, storms, channel, message):
    with pytest.raises(SerwedError, match=message):
        estimator.predict_wind(replace(storms, metadata=storms.metadata.model_copy(update={"channels": (channel,)})))


@pytest.mark.parametrize(
    ("alter_images", "scale", "message"),
    [
        (lambda images: images.repeat(2, axis=-1), 1, r"frame shape is \(16, 16, 2\)"),
        (lambda images: images / 255, 1, "different units"),
        (lambda images: images, 0.5, "too small"),
        (lambda images: images, 2, "too coarse"),
    ],
)
def test_incompatible_files_are_refused_and_nothing_is_written(
    estimator, storms, tmp_path, alter_images, scale, message
):
    np.save(tmp_path / "frames.npy", alter_images(storms.images))
    with pytest.raises(SerwedError, match=message):
        serwed_jax.estimate_wind(
            estimator, tmp_path / "frames.npy", tmp_path / "out.csv", pixel_km=scale * storms.metadata.pixel_km
        )
    assert [path.name for path in tmp_path.iterdir()] == ["frames.npy"]


def test_unreadable_times_are_refused_unless_history_is_off(estimator, storms):
    dataset = replace(storms[:4], table=storms.table[["storm"]][:4].assign(time="03/04/2020 06:00"))
    with pytest.raises(SerwedError, match="Write times year first"):
        estimator.predict_wind(dataset)
    assert estimator.predict_wind(dataset, history=False)["history_hours"].tolist() == [0] * 4


def test_estimate_command_writes_text_as_text_and_replaces_only_its_own_files(estimator, storms, serwed, tmp_path):
    options = write_raw_frames(tmp_path, storms[:32], storm=np.repeat(["=1+1", r"$\bad$"], 16))
    command = ["estimate", estimator.path, "frames.npy", "--table", "table.csv", "--pixel-km", options["pixel_km"]]
    outputs = ["--out", "estimates.csv", "--plot", "storms.pdf"]
    assert "Wrote 32 estimates" in serwed(*command, *outputs).out
    estimates = pd.read_csv("estimates.csv")
    assert (list(estimates)[:5], estimates["storm"][0]) == (["id", *VALUE_COLUMNS], "'=1+1")
    assert b"/Count 2" in (tmp_path / "storms.pdf").read_bytes()
    assert "--force" in serwed(*command, *outputs, status=2).err
    serwed(*command, *outputs, "--force", "--no-history")
    assert not pd.read_csv("estimates.csv")["history_hours"].any()
    estimates.assign(note="user column").to_csv("estimates.csv", index=False)
    assert "not an earlier output" in serwed(*command, *outputs, "--force", status=2).err
    assert "would destroy the input" in serwed(*command, "--out", "table.csv", "--force", status=2).err
