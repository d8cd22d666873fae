"""Outputs of format version 1, written at 97c663a by `fixtures/write_version_1.py`, load without data loss."""

import json
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, flatten_weights, read_files

import serwed_jax
from serwed_jax import Config, SerwedError
from serwed_jax.runs.log import read_log
from serwed_jax.runs.record import RUN_FORMAT
from serwed_jax.runtime.outputs import Output
from serwed_jax.runtime.records import migrate_fields
from serwed_jax.settings.config import get_legacy_settings, restore_saved_settings
from serwed_jax.studies.directory import STUDY_FORMAT
from serwed_jax.training.setup import check_resumable, plan_run

SETTINGS = {"widths": [8], "blocks": 1, "batch_size": 8, "validation_draws": 32, "checkpoints": 2, "keep": "all"}


@pytest.fixture(name="expected")
def extract_version_1_outputs(tmp_path, monkeypatch):
    """Extract the outputs into the working directory, and return the results that version 1 computed."""
    with tarfile.open(ROOT / "tests" / "fixtures" / "version-1.tar.xz") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    with np.load("expected.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", ["data.npz", "data.nc", "data.zarr", "data"])
def test_dataset_loads_and_can_be_replaced(expected, storms, name):
    dataset = serwed_jax.load_dataset(name)
    np.testing.assert_array_equal(dataset.images, expected["images"].round() if name == "data" else expected["images"])
    assert replace(dataset, images=expected["images"]).fingerprint() == expected["fingerprint"]
    assert (dataset.metadata.view, serwed_jax.info(name)["format_version"]) == (128, 1)
    serwed_jax.save_dataset(storms.select(slice(2)), name, force=True)
    assert (len(serwed_jax.load_dataset(name)), serwed_jax.info(name)["format_version"]) == (2, 2)


def test_generated_datasets_retain_their_output_kind_and_have_unknown_provenance(expected, storms):
    for name in ("samples.npz", "augmented.npz"):
        assert serwed_jax.load_dataset(name).provenance.gaps == ("unknown_generator",)
        with pytest.raises(SerwedError, match="not an earlier output"):
            serwed_jax.save_dataset(storms, name, force=True)


def test_noise_store_loads_and_passes_its_checks(expected):
    assert serwed_jax.write_noise("data.npz", "noise", config="default", settings={"timesteps": 2}).complete
    assert serwed_jax.check_noise("noise").failed == []


@pytest.mark.parametrize(("name", "key"), [("run", "samples"), ("distilled", "distilled_samples")])
def test_run_reproduces_its_samples_and_is_not_rewritten(expected, tmp_path, name, key):
    files_before = read_files(tmp_path)
    samples = serwed_jax.load(name, precision="float32", data="data.npz").sample(4, wind=60)
    np.testing.assert_allclose(samples.images, expected[key], atol=0.05)
    assert serwed_jax.info(name)["format_version"] == 1
    assert read_files(tmp_path) == files_before


def test_run_provenance_is_reconstructed_from_its_dataset(expected):
    assert serwed_jax.load("run").provenance.gaps == ("missing_signatures",)
    dataset = serwed_jax.load_dataset("data.npz")
    generator = serwed_jax.load("run", data=dataset)
    assert (generator.provenance.gaps, generator.run.record.default_step) == ((), "best")
    renamed = replace(dataset, table=dataset.table.assign(storm="other-" + dataset.table["storm"]))
    with pytest.raises(SerwedError, match="no storm that the generator never saw"):
        serwed_jax.evaluate(generator, data=renamed.select(~generator.run.held_out))


def test_unfinished_run_resumes_with_its_saved_split(expected, tmp_path):
    resumed = serwed_jax.train("data.npz", "unfinished-run", steps=40, settings=SETTINGS)
    assert resumed.run.record.held_out_storms == ["sim003"]
    weights = flatten_weights(serwed_jax.load("unfinished-run", step=40).weights)
    halfway_weights = flatten_weights(serwed_jax.load("unfinished-run", step=20).weights)
    assert np.linalg.norm(weights - expected["weights"]) < 0.05 * np.linalg.norm(halfway_weights - expected["weights"])
    assert [entry["step"] for entry in read_log(tmp_path / "unfinished-run")] == [20, 40]


def test_unfinished_study_resumes_without_rewriting_finished_folds(expected, tmp_path, monkeypatch):
    monkeypatch.setattr("serwed_jax.training.auto_settings.choose_patch", lambda _: 4)  # later folds must ignore it
    finished_files = read_files(tmp_path / "unfinished-study" / "fold-1")
    options = {"folds": 2, "seeds": 1, "steps": 10, "detector_steps": 2, "settings": SETTINGS | {"checkpoints": 1}}
    result = serwed_jax.study("data.npz", "unfinished-study", **options)
    expected_result = json.loads((tmp_path / "expected-study.json").read_text())
    assert read_files(tmp_path / "unfinished-study" / "fold-1") == finished_files
    assert result["folds"] == expected_result["folds"]
    for name, arm in expected_result["arms"].items():
        assert result["arms"][name]["scores"]["rmse"]["value"] == pytest.approx(
            arm["scores"]["rmse"]["value"], rel=0.02
        )


@pytest.mark.parametrize(("name", "record_format"), [("run", RUN_FORMAT), ("unfinished-study", STUDY_FORMAT)])
def test_delete_earlier_files_removes_only_the_files_of_the_output(expected, tmp_path, name, record_format):
    if name == "run":
        shutil.copytree("noise", "run/noise.zarr")
    (tmp_path / name / "notes.txt").write_text("user file")
    Output.claim_path(tmp_path / name, record_format.output_kind, True).delete_earlier_files(record_format.file_name)
    assert {path.name for path in (tmp_path / name).iterdir()} == {".lock", "notes.txt", record_format.file_name}


def test_replacing_a_scorecard_keeps_a_users_file_at_the_path_of_a_new_figure(expected, tmp_path):
    (user_file := tmp_path / "report" / "figures" / "frames.pdf").parent.mkdir()
    user_file.write_text("user data")
    with pytest.raises(SerwedError, match=r"frames\.pdf"):
        serwed_jax.evaluate(data="data.npz", samples=serwed_jax.simulate(4, 12, 8, seed=1), out="report", force=True)
    assert user_file.read_text() == "user data"


def test_scorecard_can_be_replaced(expected, tmp_path):
    serwed_jax.evaluate(data="data.npz", samples=serwed_jax.simulate(4, 12, 8, seed=1), out="report", force=True)
    assert json.loads((tmp_path / "report" / "metrics.json").read_text())["versions"]["numpy"] == np.__version__


def test_every_setting_added_since_version_1_has_a_migration(expected, tmp_path):
    version_1_config = json.loads((tmp_path / "run" / "run.json").read_text())["config"]
    assert Config.model_fields.keys() - version_1_config.keys() == get_legacy_settings().keys()


def test_only_legacy_values_replace_auto_on_resume():
    default = serwed_jax.load_config()
    saved = default.model_dump() | {"shallow_blocks": 0, "autoguidance": 2, "jitter_storms": None, "blocks": 3}
    restored = restore_saved_settings(default, saved)
    assert (restored.shallow_blocks, restored.jitter_storms) == (0, None)
    assert restored.autoguidance == restored.blocks == "auto"
    assert restore_saved_settings(serwed_jax.load_config(settings={"shallow_blocks": 1}), saved).shallow_blocks == 1


def test_migrations_apply_in_order_and_only_a_newer_version_requires_an_upgrade():
    migrations = [lambda fields, name=name: fields | {"applied": fields["applied"] + name} for name in "ab"]
    for version, expected_applied in ((1, "ab"), (2, "b"), (3, "")):
        migrated = migrate_fields({"format_version": version, "applied": ""}, migrations, "record")
        assert migrated == {"format_version": 3, "applied": expected_applied}
    with pytest.raises(SerwedError, match=r"format version 4.*Upgrade"):
        migrate_fields({"format_version": 4}, migrations, "record")


def test_run_with_the_released_sizes_at_32_pixels_is_resumable_with_auto_sizes(tmp_path):
    dataset, released = serwed_jax.simulate(4, 4, 32), serwed_jax.load_config(settings={"patch": 4, "widths": [96]})
    run = plan_run(tmp_path, dataset, None, released, None, None, None)
    check_resumable(run, dataset, serwed_jax.load_config(), None, None, None, ())
    with pytest.raises(SerwedError, match="patch: saved 4, now 2"):
        check_resumable(run, dataset, serwed_jax.load_config(settings={"patch": 2}), None, None, None, ())
