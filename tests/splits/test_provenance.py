"""A storm is reported as unseen only if neither its id nor any of its frames trained or steered the generator."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
from helpers import TINY, flatten_weights
from hypothesis import given
from hypothesis import strategies as st

import serwed_jax
from serwed_jax import Dataset, SerwedError, SerwedWarning
from serwed_jax.data.provenance import Provenance
from serwed_jax.data.rotation import list_rotations, mirror_to_northern
from serwed_jax.report.formatting import DOUBT_MESSAGES
from serwed_jax.splits.signatures import compute_signatures, match_signatures
from serwed_jax.splits.storms import describe_dataset
from serwed_jax.training.setup import plan_run

HELD_OUT = ["sim000", "sim001", "sim002"]
SHORT_TRAINING = {"steps": 1, "settings": TINY}


def make_run_plan(dataset, holdout=None, parent=None):
    config = parent.run.record.config if parent else serwed_jax.load_config()
    return plan_run(Path(), dataset, None, config, holdout, None, parent)


def rename_and_transform(dataset):
    """Rename every storm and frame, and rotate and mirror the images."""
    table = dataset.table.assign(storm="other-" + dataset.table["storm"], id="other-" + dataset.table["id"])
    return Dataset(np.rot90(dataset.images, axes=(1, 2))[:, ::-1], table, dataset.metadata)


def concatenate_datasets(first, second):
    return first.append_rows(second.images, second.table)


@pytest.fixture(name="augmented", scope="module")
def make_augmented_dataset(generator):
    return serwed_jax.augment(generator, n=60).dataset


@given(st.integers(0, 1000), st.integers(0, 3), st.booleans(), st.sampled_from(["infrared", "wind"]))
def test_signature_is_invariant_to_rotation_and_mirroring_and_matches_no_other_frame(
    seed, rotation_count, mirror, fields
):
    frames = serwed_jax.simulate(2, 4, 16, seed=seed, fields=fields)
    vector_pairs = frames.metadata.vector_pairs
    transformed = list_rotations(
        mirror_to_northern(frames.images, vector_pairs) if mirror else frames.images, vector_pairs
    )[rotation_count]
    references, queries = (compute_signatures([images], vector_pairs).values for images in (frames.images, transformed))
    assert list(match_signatures(queries, references)) == list(range(8))
    assert list(match_signatures(queries[:4], references[4:])) == [-1] * 4


def test_constant_frames_do_not_link_storms(storms):
    images = storms.images.copy()
    images[::16] = 0
    assert make_run_plan(replace(storms, images=images), HELD_OUT).record.held_out_storms == HELD_OUT


def test_renamed_or_rotated_training_storms_are_not_unseen(generator, storms):
    training = storms.select(~generator.run.held_out)
    upper_case = replace(training, table=training.table.assign(storm=training.table["storm"].str.upper()))
    for dataset in (upper_case, rename_and_transform(training)):
        with pytest.raises(SerwedError, match="no storm that the generator never saw"):
            serwed_jax.evaluate(generator, data=dataset)
    metrics = serwed_jax.evaluate(generator, data=rename_and_transform(storms))
    assert (metrics["held_out_storms"], metrics["unseen"]) == ([f"other-{storm}" for storm in HELD_OUT], True)


def test_training_storm_rotated_by_an_arbitrary_angle_is_not_unseen(generator, storms):
    renamed = rename_and_transform(storms[storms["storm"] == "sim005"])
    images = storms.images[storms["storm"] == "sim005"]
    rotated = replace(renamed, images=scipy.ndimage.rotate(images, 37, (1, 2), reshape=False, mode="reflect"))
    with pytest.raises(SerwedError, match="Most frames of other-sim005 are rotated or shifted copies"):
        serwed_jax.evaluate(generator, data=concatenate_datasets(storms, rotated))


def test_one_training_frame_marks_its_whole_storm_as_trained(generator, storms):
    new_storms = rename_and_transform(serwed_jax.simulate(2, 16, 16, seed=5))
    new_storms.images[0] = storms.images[-1]
    assert make_run_plan(new_storms, ["other-sim001"], generator).held_out.sum() == 16
    with pytest.raises(SerwedError, match="was trained on other-sim000"):
        make_run_plan(new_storms, ["other-sim000"], generator)


def test_signatures_match_after_jpeg_compression(generator, tmp_path):
    serwed_jax.augment(generator, tmp_path / "more", n=1)
    loaded = serwed_jax.load_dataset(tmp_path / "more")
    with pytest.raises(SerwedError, match="no storm that the generator never saw"):
        serwed_jax.evaluate(generator, data=rename_and_transform(loaded.select(~loaded.is_synthetic)))


def test_prepare_drops_and_lists_duplicates_and_merges_their_storms(storms, tmp_path):
    serwed_jax.save_dataset(storms.select(slice(24)), tmp_path / "a.npz")
    serwed_jax.save_dataset(rename_and_transform(storms.select(slice(16, 32))), tmp_path / "b.npz")
    sources = [tmp_path / "a.npz", tmp_path / "b.npz"]
    result = serwed_jax.prepare(sources, tmp_path / "joined.npz")
    assert result.skipped == [
        (f"b.npz[{row}] (as a.npz[{16 + row}])", "duplicate of an earlier frame") for row in range(8)
    ]
    assert list(serwed_jax.load_dataset(result.path)["storm"]) == list(storms["storm"][:32])
    assert serwed_jax.prepare(sources, tmp_path / "all.npz", keep_duplicates=True).shape[0] == 40


def test_split_assigns_duplicates_to_the_same_side(storms):
    doubled = concatenate_datasets(storms, rename_and_transform(storms))
    for holdout in (["sim003"], None):
        held_out = make_run_plan(doubled, holdout).held_out.reshape(2, -1)
        assert held_out.any()
        np.testing.assert_array_equal(*held_out)
    with pytest.warns(SerwedWarning, match="no storm ids"):
        held_out = make_run_plan(replace(doubled, table=doubled.table[["wind"]])).held_out.reshape(2, -1)
    assert held_out.any()
    np.testing.assert_array_equal(*held_out)


def test_study_test_folds_contain_no_duplicates_of_training_frames(storms, tmp_path):
    class MemorisingEstimator:
        def fit(self, images, targets):
            self.sums = set(images.sum(axis=(1, 2, 3), dtype=float))

        def predict(self, images):
            return np.array([300.0 * (total in self.sums) for total in images.sum(axis=(1, 2, 3), dtype=float)])

    result = serwed_jax.study(
        concatenate_datasets(storms, rename_and_transform(storms)),
        tmp_path,
        seeds=1,
        detector=MemorisingEstimator(),
        diffusion=False,
    )
    assert sorted(storm for fold in result["folds"] for storm in fold["test_storms"]) == sorted(set(storms["storm"]))
    assert not any(np.load(path).any() for path in tmp_path.glob("fold-*/readings/real-only-*"))


def test_storm_ids_ignore_case_and_whitespace(storms, tmp_path):
    table = storms.table.copy()
    table.loc[:7, "storm"] = "SIM000 "
    assert make_run_plan(replace(storms, table=table), ["sim000"]).held_out.sum() == 16
    serwed_jax.save_dataset(replace(storms, table=table), tmp_path / "a.npz")
    result = serwed_jax.prepare(tmp_path / "a.npz", tmp_path / "b.npz")
    assert result.storms == 12
    assert any("one storm" in note for note in result.notes)


def test_partially_blank_storm_column_is_rejected(storms, tmp_path):
    table = storms.table.assign(storm=storms.table["storm"].mask(storms.table["storm"].duplicated()))
    with pytest.raises(SerwedError, match=r"blank for 180 of 192 frames \(row 1, row 2"):
        make_run_plan(replace(storms, table=table), ["sim000"])
    np.save(tmp_path / "frames.npy", storms.images)
    table[["storm", "wind"]].to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(SerwedError, match=r"blank for 180 of 192 frames \(frames.npy\[1\]"):
        serwed_jax.prepare(tmp_path / "frames.npy", tmp_path / "a.npz", table=tmp_path / "table.csv")


def test_run_without_storm_ids_propagates_provenance_and_reports_no_unseen_storm(storms, tmp_path):
    with pytest.warns(SerwedWarning, match="no storm ids"):
        parent = serwed_jax.train(
            replace(storms, table=storms.table[["wind"]]),
            tmp_path / "run",
            steps=1,
            settings=TINY | {"holdout_fraction": 0.2},
        )
    with pytest.raises(SerwedError, match="was trained on sim000, sim001, sim002"):
        serwed_jax.train(storms, tmp_path / "child", start_from=parent.run.path, holdout=HELD_OUT)
    metrics = serwed_jax.evaluate(parent, tmp_path / "report")
    assert (metrics["unseen"], metrics["doubts"]) == (False, ["missing_storm_ids"])
    assert DOUBT_MESSAGES["missing_storm_ids"] in (tmp_path / "report" / "report.html").read_text()
    assert "never saw" not in " ".join(metrics["verdict"])


@pytest.mark.parametrize("name", ["a.npz", "a.nc", "a.zarr", "a"])
def test_provenance_is_preserved_by_every_format_and_prepare(augmented, generator, tmp_path, name):
    serwed_jax.save_dataset(augmented, tmp_path / name)
    serwed_jax.prepare(tmp_path / name, tmp_path / "again.npz")
    for path in (name, "again.npz"):
        loaded = serwed_jax.load_dataset(tmp_path / path)
        assert loaded.provenance == generator.provenance
        assert loaded.is_synthetic.sum() == 60


def test_training_on_samples_inherits_their_provenance(augmented, storms):
    with pytest.warns(SerwedWarning, match="Nothing is held out"):
        assert not make_run_plan(augmented).held_out.any()
    renamed = concatenate_datasets(augmented.select(augmented.is_synthetic), rename_and_transform(storms))
    with pytest.raises(SerwedError, match="was trained on other-sim005"):
        make_run_plan(renamed, ["other-sim005"])
    run = make_run_plan(renamed)
    assert run.record.held_out_storms
    assert set(run.record.held_out_storms) <= {f"other-{storm}" for storm in HELD_OUT}
    assert not run.held_out[renamed.is_synthetic].any()
    assert make_run_plan(renamed.replace_provenance(None)).provenance.seen.gaps == ("unknown_generator",)


@pytest.mark.parametrize(
    "tables", [["training_set_features.csv", "training_set_labels.csv"], ["training_set_labels.csv"]]
)
def test_synthetic_flag_round_trips_through_the_nasa_layout(generator, tmp_path, tables):
    serwed_jax.augment(generator, tmp_path / "more", n=60)
    serwed_jax.prepare([tmp_path / "more" / name for name in ("train", *tables)], tmp_path / "again.npz")
    reloaded = serwed_jax.load_dataset(tmp_path / "again.npz")
    assert sorted(reloaded["id"][reloaded.is_synthetic]) == [f"synthetic0_{index:06d}" for index in range(60)]
    assert "synthetic" not in set(reloaded.table.get("storm", []))


@pytest.mark.parametrize("scale", [1, -1], ids=["png", "tiff"])
def test_synthetic_flag_round_trips_through_image_files_without_a_table(storms, tmp_path, scale):
    table = pd.DataFrame({"synthetic": [False, True, True]})
    serwed_jax.save_dataset(Dataset(scale * storms.images[:3], table, storms.metadata), tmp_path / "saved")
    serwed_jax.prepare(tmp_path / "saved" / "images", tmp_path / "again.npz")
    assert list(serwed_jax.load_dataset(tmp_path / "again.npz").is_synthetic) == [False, True, True]


def test_default_checkpoint_is_independent_of_validation_loss(generator, tmp_path, monkeypatch):
    monkeypatch.setattr("serwed_jax.runs.checkpoints.select_best_checkpoint", lambda checkpoints: checkpoints[0])
    default, best = serwed_jax.load(generator.run.path), serwed_jax.load(generator.run.path, step="best")
    assert (default.step, best.step) == (600, 300)
    np.testing.assert_array_equal(flatten_weights(default.weights), flatten_weights(generator.weights))
    assert not default.provenance.steered.storms
    metrics = serwed_jax.evaluate(best)
    assert (metrics["unseen"], metrics["doubts"]) == (False, ["steered_checkpoint"])
    assert DOUBT_MESSAGES["steered_checkpoint"] in metrics["verdict"]


def test_report_states_that_a_run_is_unfinished(generator, tmp_path):
    run = shutil.copytree(generator.run.path, tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "600")
    with pytest.warns(SerwedWarning, match="unfinished"):
        serwed_jax.evaluate(run, tmp_path / "report")
    assert json.loads((tmp_path / "report" / "metrics.json").read_text())["run"]["finished"] is False
    assert "The run is unfinished: this is step 300 of 600" in (tmp_path / "report" / "report.html").read_text()


def test_samples_from_another_run_are_evaluated_with_their_own_provenance(generator, data, storms, tmp_path):
    other_generator = serwed_jax.train(
        data, tmp_path / "other", holdout=["sim001", "sim002", "sim003"], **SHORT_TRAINING
    )
    samples = other_generator.sample_like(storms.table[:48])
    metrics = serwed_jax.evaluate(generator, samples=samples)
    assert (metrics["held_out_storms"], metrics["run"]["drew_samples"]) == (["sim001", "sim002"], False)
    assert "supplied only the split" in " ".join(metrics["verdict"])
    assert serwed_jax.evaluate(data=storms, samples=samples)["held_out_storms"] == ["sim001", "sim002", "sim003"]
    with pytest.raises(SerwedError, match="was trained on sim000"):
        serwed_jax.evaluate(data=storms, samples=samples, holdout=HELD_OUT)
    assert not serwed_jax.evaluate(generator, samples=samples.replace_provenance(None))["unseen"]
    samples_trained_on_all = samples.replace_provenance(Provenance(trained=describe_dataset(storms)))
    assert serwed_jax.evaluate(generator, samples=samples_trained_on_all)["doubts"] == ["seen_by_other_generator"]


@pytest.mark.parametrize(("storm_count", "expected"), [(2, 1), (8, 2), (9, 3), (24, 3), (60, 6)])
def test_default_holdout_has_enough_storms_for_confidence_intervals(storm_count, expected):
    dataset = serwed_jax.simulate(storm_count, 4, 8)
    dataset = replace(dataset, table=dataset.table[["storm"]])
    assert len(make_run_plan(dataset).record.held_out_storms) == expected
