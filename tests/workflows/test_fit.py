import json
import os
import shutil
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, flatten_weights, read_files

import serwed_jax
from serwed_jax import Dataset, SerwedError, SerwedWarning
from serwed_jax.errors import Interrupted
from serwed_jax.estimator.ensemble import build_ensemble_task
from serwed_jax.runs.log import RunLog
from serwed_jax.workflows import fitting
from serwed_jax.workflows.fit_split import split_for_fit

HOLDOUT = ["sim000", "sim001", "sim002"]


def test_estimator_beats_a_constant_and_its_report_matches_its_predictions(estimator, storms):
    held_out = storms[np.isin(storms["storm"], HOLDOUT)]
    estimates = estimator.predict_wind(held_out)
    rmse = np.sqrt(np.mean((estimates["wind"] - held_out["wind"]) ** 2))
    assert rmse < 0.5 * held_out["wind"].std()
    metrics = serwed_jax.info(estimator.path)["metrics"]
    assert metrics["stages"]["with earlier frames"]["overall"]["rmse"]["value"] == pytest.approx(rmse, rel=1e-4)
    assert (metrics["held_out_storms"], metrics["doubts"], metrics["samples"] > 0) == (HOLDOUT, [], True)
    assert pd.read_csv(estimator.path / "tables" / "predictions.csv")["id"].tolist() == held_out["id"].tolist()
    assert len(list((estimator.path / "figures").iterdir())) == 3
    assert "simulated" in (estimator.path / "report.html").read_text()


def test_held_out_storms_affect_no_weight_scale_or_calibration(storms, tmp_path):
    is_held_out = np.isin(storms["storm"], HOLDOUT)
    images = np.where(is_held_out[:, None, None, None], 255 - storms.images, storms.images)
    altered = replace(storms, images=images, table=storms.table.assign(wind=storms["wind"] + 30 * is_held_out))
    first, second = (
        serwed_jax.fit_estimator(dataset, tmp_path / name, real_only=True, holdout=HOLDOUT, steps=5)
        for name, dataset in (("first", storms), ("second", altered))
    )
    np.testing.assert_array_equal(flatten_weights(first.weights), flatten_weights(second.weights))
    assert first.record.model_dump(exclude={"request"}) == second.record.model_dump(exclude={"request"})


def test_a_fold_member_draws_neither_its_omitted_storms_nor_samples(estimator, storms):
    split = split_for_fit(storms, HOLDOUT, None, 4)
    assert (pd.Series(split.omitting_members).groupby(split.training["storm"]).nunique() == 1).all()
    task = build_ensemble_task(estimator.record, split.training, split.omitting_members, storms[:10])
    probabilities = np.diff(task.arrays.thresholds.astype(float), prepend=0) / 2**32
    np.testing.assert_array_equal(probabilities[:, :-10] == 0, split.omitting_members == np.arange(6)[:, None])
    np.testing.assert_allclose(probabilities[:, -10:].sum(axis=1), [0, 0, 0, 0, 0.5, 0.5], atol=1e-6)


@pytest.mark.usefixtures("optimised")
def test_interrupted_fit_resumes_to_an_identical_estimator(generator, data, tmp_path, monkeypatch):
    options = {"run": generator, "steps": 20}
    expected = serwed_jax.fit_estimator(data, tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="step 10"):
        patch.setattr(RunLog, "add_entry", lambda *_, **__: os.kill(os.getpid(), signal.SIGINT))
        serwed_jax.fit_estimator(data, tmp_path / "resumed", **options)
    with pytest.raises(SerwedError, match="is unfinished"):
        serwed_jax.load_estimator(tmp_path / "resumed")
    resumed = serwed_jax.fit_estimator(data, tmp_path / "resumed", **options)
    np.testing.assert_array_equal(flatten_weights(resumed.weights), flatten_weights(expected.weights))
    assert resumed.record == expected.record


def test_fit_command_trains_its_own_generator_and_force_keeps_other_files(data, serwed, tmp_path, monkeypatch):
    train = fitting.train
    monkeypatch.setattr(
        fitting, "train", lambda *arguments, settings, **options: train(*arguments, settings=TINY | settings, **options)
    )
    command = ["fit", data, "--out", "estimator", "--holdout", "sim003,sim004", "--steps", 2]
    assert "simulated frames of 2 storms that it never saw" in serwed(*command).out
    assert serwed_jax.info("estimator/generator")["held_out_storms"] == ["sim003", "sim004"]
    assert "Step 2 of 2, finished" in serwed("info", "estimator").out
    (tmp_path / "estimator" / "notes.txt").write_text("user file")
    files = read_files(tmp_path)
    assert "already finished" in serwed(*command).err
    assert "with another --real-only, --seed" in serwed(*command, "--real-only", "--seed", 1, status=2).err
    assert read_files(tmp_path) == files
    serwed(*command, "--real-only", "--force")
    assert (tmp_path / "estimator" / "notes.txt").exists()
    assert not (tmp_path / "estimator" / "generator").exists()


def test_time_budget_sets_the_length_and_no_holdout_gives_no_scores(generator, data, tmp_path):
    with pytest.warns(SerwedWarning, match="took all of `minutes`"):
        fitted = serwed_jax.fit_estimator(data, tmp_path, run=generator, holdout=[], minutes=1e-4)
    assert fitted.record.total_steps == 1
    assert "not scored" in serwed_jax.info(tmp_path)["metrics"]["verdict"][0]


def test_fit_without_storm_ids_uses_no_history_and_claims_no_unseen_storm(storms, tmp_path):
    dataset = replace(storms, table=storms.table[["wind"]].mask(storms.table.index.to_series() % 7 == 0, axis=0))
    with pytest.warns(SerwedWarning, match="no storm ids"):
        serwed_jax.fit_estimator(dataset, tmp_path, real_only=True, steps=2)
    metrics = serwed_jax.info(tmp_path)["metrics"]
    assert list(metrics["stages"]) == ["one network", "ensemble"]
    assert "may have seen" in metrics["verdict"][0]


def test_fit_refuses_a_run_that_saw_a_held_out_storm_under_another_name(generator, storms, tmp_path):
    renamed = replace(storms, table=storms.table.replace({"storm": {"sim005": "new"}}))
    with pytest.raises(SerwedError, match="has seen the held-out storms new"):
        serwed_jax.fit_estimator(renamed, tmp_path / "estimator", run=generator, holdout=["sim000", "new"])
    assert not (tmp_path / "estimator").exists()


@pytest.mark.parametrize(
    ("alter_data", "options", "message"),
    [
        (lambda storms: replace(storms, table=storms.table[["storm"]]), {}, "has no winds"),
        (lambda storms: replace(storms, table=storms.table.assign(wind=50)), {}, "has the wind 50 kt"),
        (lambda storms: storms[:64], {}, "at least 4 training storms"),
        (lambda storms: Dataset(storms.images[:, None], storms.table), {}, "needs single frames"),
        (lambda storms: storms, {"steps": 0}, "steps cannot be 0"),
        (lambda storms: storms, {"steps": 1, "minutes": 1}, "not both"),
        (lambda storms: storms, {"strong": -1}, "`strong` must be above 0"),
        (lambda storms: storms, {"run": "run", "real_only": True}, "not both"),
    ],
)
def test_fit_rejects_invalid_input_before_writing(storms, tmp_path, alter_data, options, message):
    with pytest.raises(SerwedError, match=message):
        serwed_jax.fit_estimator(alter_data(storms), tmp_path / "estimator", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "Upgrade serwed_jax"),
        ({"scales": None}, "is damaged"),
        ({"serwed": None}, "did not write"),
    ],
)
def test_load_estimator_names_the_fault_in_a_record(estimator, tmp_path, changes, message):
    path = shutil.copytree(estimator.path, tmp_path / "estimator") / "estimator.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(SerwedError, match=message):
        serwed_jax.load_estimator(path.parent)
