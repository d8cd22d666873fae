import json

import numpy as np
import pytest
import scipy.ndimage
from helpers import TINY

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.metrics import checks
from serwed_jax.report.formatting import format_summary_rows

HELD_OUT_STORMS = ["sim000", "sim001", "sim002", "sim003", "sim004"]


@pytest.fixture(name="real", scope="module")
def simulate_real_storms():
    return serwed_jax.simulate(20, 30, 16)


@pytest.fixture(name="unseen", scope="module")
def simulate_unseen_storms():
    """Return independent frames from the distribution of `real`: the output of a perfect generator."""
    return serwed_jax.simulate(10, 30, 16, seed=1)


def evaluate_samples(real, images, table, **options):
    return serwed_jax.evaluate(data=real, samples=Dataset(images, table), holdout=HELD_OUT_STORMS, **options)


def insert_copies(images, real):
    rng, images = np.random.default_rng(0), images.copy()
    copies = np.rot90(real.images[rng.integers(150, 600, 30)], axes=(1, 2))
    images[::10] = copies + 2 * rng.normal(size=copies.shape)
    return images


FAULTS = {
    "copying": insert_copies,
    "handedness": lambda images, _: images[:, ::-1],
    "spectrum": lambda images, _: scipy.ndimage.gaussian_filter(images, (0, 0.7, 0.7, 0)),
    "coverage": lambda images, _: images[[7] * len(images)],
    "label_fidelity": lambda images, _: np.random.default_rng(0).permutation(images),
    "two_sample": lambda images, _: images + 6 * np.random.default_rng(0).normal(size=images.shape),
}


def test_frames_of_unseen_storms_raise_no_flag(real, unseen):
    metrics = evaluate_samples(real, unseen.images, unseen.table[["wind"]])
    assert metrics["flags"] == []
    auc = metrics["overall"]["scores"]["auc"]
    assert auc["samples"]["interval"][0] < auc["samples"]["value"] < auc["gaussian"]["value"] - 0.05
    assert [entry["scores"] is None for entry in metrics["classes"]] == [
        entry["storms"] < 3 or entry["frames"] < 20 for entry in metrics["classes"]
    ]


def test_user_column_named_clip_does_not_change_the_scores(real, unseen):
    table = unseen.table[["wind"]]
    assert evaluate_samples(real, unseen.images, table.assign(clip="no")) == evaluate_samples(
        real, unseen.images, table
    )


@pytest.mark.parametrize("flag", FAULTS)
def test_injected_fault_raises_its_flag(real, unseen, flag):
    assert flag in evaluate_samples(real, FAULTS[flag](unseen.images, real), unseen.table[["wind"]])["flags"]


def test_registered_check_reports_its_score_flag_and_message(real, unseen, monkeypatch):
    def compute_brightness_bias(frames):
        return frames.compute_mean(frames.other["mean_brightness"] - frames.real["mean_brightness"])

    message = "The samples are darker than real frames."
    check = checks.Check("bias", "brightness bias", compute_brightness_bias, "darkness", message, "lower")
    monkeypatch.setattr(checks, "CHECKS", (*checks.CHECKS, check))
    metrics = evaluate_samples(real, unseen.images - 50, unseen.table[["wind"]])
    assert metrics["overall"]["scores"]["bias"]["samples"]["value"] == pytest.approx(-50, abs=10)
    assert metrics["flags"][-1] == "darkness"
    assert message in metrics["verdict"]
    assert ("brightness bias", "FAILED") in [(row[0], row[-1]) for row in format_summary_rows(metrics)]


def test_copies_of_the_strongest_class_are_flagged_without_matching_held_out_frames(real):
    strong = real.select((real["wind"] > 135) & ~real.table["storm"].isin(HELD_OUT_STORMS).to_numpy())
    metrics = evaluate_samples(real, strong.images, strong.table[["wind"]].assign(wind=160))
    assert (metrics["flags"], metrics["overall"]) == (["copying"], None)


def test_class_labels_are_scored_without_wind_and_escaped_in_the_report(real, unseen, tmp_path):
    def make_label_table(dataset):
        return dataset.table[["storm"]].assign(label=np.where(dataset["wind"] > 60, "<b>x</b>", r"$\frac$"))

    shuffled = np.random.default_rng(0).permutation(unseen.images)
    metrics = evaluate_samples(
        Dataset(real.images, make_label_table(real)),
        shuffled,
        make_label_table(unseen)[["label"]],
        out=tmp_path / "report",
    )
    assert "label_fidelity" in metrics["flags"]
    assert any("Eye contrast was not measured" in note for note in metrics["notes"])
    page = (tmp_path / "report" / "report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>x</b>" not in page


def test_evaluate_command_scores_the_held_out_storms_and_writes_a_self_contained_page(generator, serwed, tmp_path):
    stdout = serwed("evaluate", generator.run.path, "--out", "report").out
    metrics, page = (
        json.loads((tmp_path / "report" / "metrics.json").read_text()),
        (tmp_path / "report" / "report.html").read_text(),
    )
    assert metrics["held_out_storms"] == ["sim000", "sim001", "sim002"]
    assert stdout.startswith(metrics["verdict"][0])
    assert page.index(metrics["verdict"][0]) < page.index("<img") < page.index("Learning curves")
    assert page.count('src="') == page.count('src="data:image/png')
    assert "already exists" in serwed("evaluate", generator.run.path, "--out", "report", status=2).err


def test_evaluate_accepts_plain_npz_samples_and_new_held_out_storms(generator, unseen, tmp_path):
    np.savez(tmp_path / "external.npz", images=unseen.images[150:], wind=unseen["wind"][150:])
    new_storms = Dataset(
        unseen.images[:150], unseen.table[:150].assign(storm="new" + unseen.table["storm"]), unseen.metadata
    )
    metrics = serwed_jax.evaluate(generator, data=new_storms, samples=tmp_path / "external.npz")
    assert (metrics["samples"], len(metrics["held_out_storms"]), metrics["training"]["storms"]) == (150, 5, 9)
    np.savez(tmp_path / "large.npz", images=unseen.images.repeat(2, 1).repeat(2, 2))
    with pytest.raises(SerwedError, match="`samples` must have the size of the real frames"):
        serwed_jax.evaluate(generator, samples=tmp_path / "large.npz")


def test_evaluate_without_a_split_claims_no_unseen_storm_and_checks_all_for_copies(real):
    metrics = serwed_jax.evaluate(data=real, samples=real)
    assert metrics["copying"]["overall"]["samples"]["value"] == pytest.approx(1)
    assert "may have seen" in " ".join(metrics["verdict"])


def test_evaluate_rejects_a_run_without_held_out_storms(data, tmp_path):
    with pytest.warns(serwed_jax.SerwedWarning, match="Nothing is held out"):
        generator = serwed_jax.train(data, tmp_path / "run", steps=1, settings=TINY, holdout=[])
    with pytest.raises(SerwedError, match="no storm that the generator never saw"):
        serwed_jax.evaluate(generator)
