import numpy as np
import pytest
from helpers import TINY, make_track, prepare_indexed_frames
from PIL import Image

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.data.times import find_clip_rows
from serwed_jax.evaluation.continuity import compute_frame_correlation
from serwed_jax.metrics.clips import flatten_clips

HELD_OUT_STORMS = ["sim000", "sim001", "sim002"]


@pytest.fixture(name="clips", scope="module")
def prepare_clips(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    serwed_jax.save_dataset(serwed_jax.simulate(14, 28, 16), directory / "frames.npz")
    return serwed_jax.prepare(directory / "frames.npz", directory / "clips.zarr", frames=3, every=12).path


@pytest.fixture(name="clip_run", scope="module")
def train_clip_run(clips):
    settings = TINY | {"widths": [48], "sampler_steps": 6}
    return serwed_jax.train(clips, clips.parent / "run", steps=900, settings=settings, holdout=HELD_OUT_STORMS)


def test_flatten_clips_returns_each_overlapping_frame_once_with_its_wind(tmp_path):
    frames = flatten_clips(
        prepare_indexed_frames(tmp_path, make_track([0, 12, 24, 36], [30, 50, 70, 90]), frames=3, every=12)
    )
    assert dict(zip(frames.images[:, 0, 0, 0], frames["wind"], strict=True)) == {0: 30, 1: 50, 2: 70, 3: 90}
    assert len(frames) == 4


def test_frame_correlation_matches_known_values():
    first, other = np.random.default_rng(0).normal(size=(2, 1, 64, 64, 1))
    pairs = [[first, 3 * first + 5], [first, -first], [first, 0.6 * first + 0.8 * other]]
    np.testing.assert_allclose(compute_frame_correlation(np.array(pairs)[:, :, 0]), [1, -1, 0.6], atol=0.03)


def test_generated_clips_follow_the_wind_change(clip_run):
    images = clip_run.sample(32, wind=60, given={"wind_change": [0, 50]}).images
    assert images.shape == (64, 3, 16, 16, 1)
    steady, gaining = (half[:, -1].mean() - half[:, 0].mean() for half in np.split(images, 2))
    assert abs(steady) < gaining / 3
    assert clip_run.denoise(images[0], 5.0, wind=60).shape == (3, 16, 16, 1)


def test_gif_output_has_one_frame_per_clip_frame(serwed, clip_run, generator):
    serwed("sample", clip_run.run.path, "--wind", 60, "--given", "wind_change=40", "-n", 2, "--out", "clips.gif")
    with Image.open("clips.gif") as animation:
        assert animation.n_frames == 3
    assert "single frames" in serwed("sample", generator.run.path, "--out", "frames.gif", status=2).err
    result = serwed("sample", generator.run.path, "--given", "wind_change=40", "--out", "a.npz", status=2)
    assert "--set conditions=wind,wind_change" in result.err


def test_evaluate_flags_static_unrelated_and_copied_clips(clips):
    real = serwed_jax.load_dataset(clips)
    unseen = serwed_jax.simulate(8, 28, 16, seed=1)
    rows = find_clip_rows(unseen.table, 3, 12)
    table = unseen.table.iloc[rows[:, 0]][["wind", "wind_change"]]

    def compute_flags(images, table):
        return serwed_jax.evaluate(data=real, samples=Dataset(images, table), holdout=HELD_OUT_STORMS)["flags"]

    assert not {"continuity", "copying"} & set(compute_flags(unseen.images[rows], table))
    assert "continuity" in compute_flags(unseen.images[rows[:, [0, 0, 0]]], table)
    unrelated = np.stack([np.random.default_rng(step).permutation(rows[:, step]) for step in range(3)], axis=1)
    assert "continuity" in compute_flags(unseen.images[unrelated], table)
    assert "copying" in compute_flags(real.images[100:], real.table[100:][["wind", "wind_change"]])


def test_clip_run_supports_evaluate_and_augment(clip_run, tmp_path):
    metrics = serwed_jax.evaluate(clip_run, tmp_path / "report")
    assert [trend["real"]["storms"] > 1 for trend in metrics["clips"]["courses"]] == [True, True]
    assert "frame-to-frame correlation" in (tmp_path / "report" / "report.html").read_text()
    augmented = serwed_jax.augment(clip_run, n=20).dataset
    assert augmented.images[augmented["synthetic"]].shape == (20, 3, 16, 16, 1)


def test_paper_preset_trains_and_samples_on_clips(clips, tmp_path):
    settings = TINY | {"widths": [8], "timesteps": 4, "conditions": "auto"}
    generator = serwed_jax.train(clips, tmp_path / "run", config="paper", steps=2, settings=settings)
    assert generator.sample(1, wind=60).images.shape == (1, 3, 16, 16, 1)
    assert not serwed_jax.check_noise(tmp_path / "run" / "noise.zarr", tmp_path / "noise.png").failed


def test_study_rejects_clips(clips, tmp_path):
    with pytest.raises(SerwedError, match="without `frames`"):
        serwed_jax.study(clips, tmp_path / "study")
