import json

import numpy as np
import pandas as pd
import pytest
from helpers import TINY_FLAGS
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.data.metadata import Metadata
from serwed_jax.estimator.augmentation import perturb_images
from serwed_jax.studies import lengths
from serwed_jax.studies.arms import select_arms
from serwed_jax.studies.endpoint import Endpoint
from serwed_jax.studies.folds import limit_rare_storms, make_folds
from serwed_jax.studies.statistics import compare_arms, compute_average_precision


def flatten_images(images):
    return images.reshape(len(images), -1) / 255


def make_linear_pipeline(model):
    return make_pipeline(FunctionTransformer(flatten_images), model)


class SimulatedSampler:
    """Sample independent simulated frames that match the requested winds or, if `shuffled`, ignore them."""

    frames = serwed_jax.simulate(60, 30, 16, seed=1)

    def __init__(self, shuffled=False):
        self.shuffled = shuffled

    def sample_like(self, table, *, seed):
        rng = np.random.default_rng(seed)
        if self.shuffled or "wind" not in table:
            return self.frames.images[rng.integers(len(self.frames), size=len(table))]
        wind_distances = np.abs(table[["wind"]].to_numpy() - self.frames["wind"])
        return self.frames.images[(wind_distances + 3 * rng.random(wind_distances.shape)).argmin(axis=1)]


@given(st.lists(st.tuples(st.integers(0, 11), st.booleans()), min_size=30))
def test_folds_test_each_storm_once_and_balance_the_rare_storms(rows):
    groups, is_rare = map(np.array, zip(*rows, (20, True), (21, True), (22, True), strict=True))
    folds = make_folds(groups, is_rare, 3)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(groups)))
    assert all(not set(groups[fold.training]) & set(groups[fold.test]) for fold in folds)
    assert np.ptp([len(set(groups[fold.test][is_rare[fold.test]])) for fold in folds]) <= 1
    limited_folds = [limit_rare_storms(fold, groups, is_rare, 1, seed=0) for fold in folds]
    assert all(len(set(groups[fold.training][is_rare[fold.training]])) == 1 for fold in limited_folds)


@given(st.integers(0, 1000))
def test_average_precision_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    predictions, is_rare, storm_codes, storm_counts = (
        rng.integers(15, size=40),
        np.arange(40) < 9,
        np.arange(40) % 4,
        rng.integers(1, 4, (1, 4)),
    )
    expected = average_precision_score(is_rare, predictions, sample_weight=storm_counts[0][storm_codes])
    assert compute_average_precision(predictions, is_rare, storm_codes, storm_counts)[0] == pytest.approx(expected)


def test_compare_arms_reports_a_gain_only_for_an_unbiased_improvement():
    rng = np.random.default_rng(0)
    wind = np.tile(np.r_[np.linspace(20, 90, 45), np.linspace(100, 130, 5)], 8)
    error = -0.2 * (wind - wind.mean()) + rng.normal(0, 8, (3, 400))
    predictions = {
        "cheap": wind + error,
        "better": wind + error / 2,
        "biased": wind + error + 10,
        "same": wind + error[::-1],
        "bad": wind + 2 * error,
    }
    arms = compare_arms(predictions, ["cheap"], wind, np.arange(400) // 50, Endpoint(column="wind", threshold=96))[
        "arms"
    ]
    assert [arm["outcome"] for arm in arms.values()][1:] == ["gain", "trade-off", "no detectable gain", "worse"]
    assert arms["biased"]["differences"]["rare_bias"]["interval"] == pytest.approx([10, 10])
    assert arms["cheap"]["scores"]["rmse"]["value"] == pytest.approx(np.sqrt((error**2).mean(axis=1)).mean())


def test_classic_augmentation_rotates_vectors_with_their_field():
    north, east = np.meshgrid(np.arange(16.0, -17, -1), np.arange(-16.0, 17), indexing="ij")
    vortex = np.stack([-north, east], axis=-1)[None].repeat(20, axis=0).astype(np.float32)
    metadata = Metadata.create_generic(2).model_copy(update={"vector_pairs": ((0, 1),)})
    assert np.abs(perturb_images(vortex, metadata, np.random.default_rng(0), 0) - vortex)[:, 8:25, 8:25].mean() < 1


@pytest.mark.filterwarnings("ignore:.*samples are missing")  # SimulatedSampler has a finite set of frames
def test_study_reports_no_gain_for_shuffled_labels_and_a_lower_rmse_for_true_labels(storms, tmp_path):
    sources = {"true": lambda *_: SimulatedSampler(), "<b>../shuffled": lambda *_: SimulatedSampler(shuffled=True)}
    result = serwed_jax.study(
        storms, tmp_path / "study", seeds=2, detector=make_linear_pipeline(Ridge(0.1)), diffusion=False, sources=sources
    )
    true_arm, shuffled_arm = (result["arms"][f"real + {name}"] for name in sources)
    assert shuffled_arm["outcome"] != "gain"
    assert true_arm["scores"]["rmse"]["value"] < 0.5 * shuffled_arm["scores"]["rmse"]["value"]
    assert "<b>../" not in (tmp_path / "study" / "report.html").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["study"]


def test_study_rejects_a_generator_trained_on_a_test_storm(generator, storms, tmp_path):
    with pytest.raises(SerwedError, match="has seen the test storms"):
        serwed_jax.study(
            storms,
            tmp_path / "study",
            detector=make_linear_pipeline(Ridge()),
            diffusion=False,
            sources={"leaky": lambda *_: generator},
        )
    assert not (tmp_path / "study" / "study.json").exists()


def test_study_scores_a_classifier_when_the_data_has_only_class_labels(storms, tmp_path):
    dataset = Dataset(
        storms.images, storms.table[["storm"]].assign(label=np.where(storms["wind"] > 80, "severe", "usual"))
    )
    result = serwed_jax.study(
        dataset,
        tmp_path / "study",
        seeds=1,
        detector=make_linear_pipeline(LogisticRegression(solver="newton-cholesky")),
        diffusion=False,
        sources={"noise": lambda *_: SimulatedSampler()},
    )
    assert (result["primary"], result["endpoint"]["rare_class"]) == ("average_precision", "severe")
    assert result["arms"]["real only"]["scores"]["average_precision"]["value"] > 0.8
    assert result["arms"]["real + noise"]["outcome"] != "gain"


@pytest.mark.usefixtures("optimised")
def test_study_command_runs_every_arm_and_recomputes_only_missing_files(data, serwed, tmp_path):
    command = [
        "study",
        data,
        "--out",
        "study",
        "--folds",
        2,
        "--seeds",
        1,
        "--steps",
        20,
        "--detector-steps",
        10,
        *TINY_FLAGS,
    ]
    assert serwed(*command).err.startswith("Left to do: 2 generators and 16 estimator fits.")
    first_result = json.loads((tmp_path / "study" / "study.json").read_text())
    assert len(first_result["arms"]) == 9
    for fold, run_directory in zip(
        first_result["folds"], sorted((tmp_path / "study").glob("fold-*/sources/*")), strict=True
    ):
        assert not set(serwed_jax.info(run_directory)["training_storms"]) & set(fold["test_storms"])
    deleted_path, *cached_paths = sorted((tmp_path / "study").glob("fold-*/*/*.np?"))
    deleted_path.unlink()
    modification_times = [path.stat().st_mtime_ns for path in cached_paths]
    assert serwed(*command).err.startswith("Left to do: 0 generators and 1 estimator fits.")
    assert [path.stat().st_mtime_ns for path in cached_paths] == modification_times
    assert json.loads((tmp_path / "study" / "study.json").read_text()) == first_result
    message = serwed(*command, "--strong", 80, status=2).err.replace(".0", "")
    assert "threshold=80 differs from the saved threshold=96" in message


def test_study_rejects_a_resume_with_other_attributes_of_an_estimator_without_a_repr(storms, tmp_path):
    class BrightnessRegressor:
        def __init__(self, degree):
            self.degree = degree

        def fit(self, images, targets):
            self.coefficients = np.polyfit(images.mean(axis=(1, 2, 3), dtype=float), targets, self.degree)

        def predict(self, images):
            return np.polyval(self.coefficients, images.mean(axis=(1, 2, 3), dtype=float))

    options = {"folds": 2, "seeds": 1, "diffusion": False}
    first, resumed = (serwed_jax.study(storms, tmp_path, detector=BrightnessRegressor(1), **options) for _ in range(2))
    assert first["arms"] == resumed["arms"]
    with pytest.raises(SerwedError, match=r"Cannot resume .*'degree': '2'"):
        serwed_jax.study(storms, tmp_path, detector=BrightnessRegressor(2), **options)


@pytest.mark.parametrize(
    ("errors", "expected", "expected_trials"),
    [([9, 10, 1, 1], 1000, 2), ([10, 10.1, 9, 9.5], 6000, 4), ([10, 9, 8, 7], 15000, 4), ([10, 9, 9.1, 1], 2500, 3)],
)
def test_length_search_stops_once_the_error_rises(errors, expected, expected_trials):
    trials = []

    def predict(step_count):
        trials.append(step_count)
        return np.full(2, errors[lengths.STEP_COUNTS.index(step_count)])

    assert lengths.choose_step_count(predict, np.zeros(2), np.array([True, False])) == expected
    assert len(trials) == expected_trials


def test_arms_are_selected_by_name_and_need_a_baseline():
    cheap_arms = ["real only", "classic augmentation", "classic, regularised", "recalibrated"]
    selected = select_arms("Real+GAN, classic, regularised,recalibrated", cheap_arms, ["GAN"])
    assert selected == ["real only", "classic, regularised", "recalibrated", "real + GAN"]
    for arms, message in (("real only,classic", "names no arm"), (["GAN only"], "needs a baseline")):
        with pytest.raises(SerwedError, match=message):
            select_arms(arms, cheap_arms, ["GAN"])


@pytest.mark.usefixtures("optimised")
def test_chosen_length_and_predictions_are_independent_of_the_test_winds(storms, tmp_path, monkeypatch):
    monkeypatch.setattr(lengths, "STEP_COUNTS", (1, 40))
    holdout = storms.table.groupby("storm")["wind"].max().nlargest(2).index.tolist()
    is_test = np.isin(storms["storm"], holdout)
    altered = Dataset(storms.images, storms.table.assign(wind=storms["wind"] + 40 * is_test), storms.metadata)
    tables = []
    for name, dataset in (("original", storms), ("altered", altered)):
        result = serwed_jax.study(dataset, tmp_path / name, holdout=holdout, arms="classic augmentation", seeds=1)
        assert result["arms"]["classic augmentation"]["steps"] == [40]
        tables.append(pd.read_csv(tmp_path / name / "predictions.csv"))
    assert tables[0]["id"].tolist() == storms["id"][is_test].tolist()
    assert tables[0]["prediction"].equals(tables[1]["prediction"])


@pytest.mark.filterwarnings("ignore:.*samples are missing")
def test_sweep_measures_the_gain_with_fewer_strong_storms(storms, tmp_path):
    training_sets = []

    def fit_source(training, _):
        training_sets.append(set(training["storm"][training["wind"] >= 96]))
        return SimulatedSampler()

    options = {"detector": make_linear_pipeline(Ridge(0.1)), "diffusion": False, "sources": {"true": fit_source}}
    options |= {"folds": 2, "seeds": 1, "arms": ["real only", "real + true"]}
    result = serwed_jax.study(storms, tmp_path, sweep=[1], **options)
    assert [len(strong_storms) for strong_storms in training_sets[2:]] == [1, 1]
    expected_counts = [1, np.mean([len(strong_storms) for strong_storms in training_sets[:2]])]
    assert [entry["strong_storms"] for entry in result["gain_curve"]] == expected_counts
    table = pd.read_csv(tmp_path / "predictions.csv")
    rmse = ((table["prediction"] - table["target"]) ** 2).groupby(table["arm"]).mean() ** 0.5
    gain = result["gain_curve"][1]["gains"]["rmse"]["value"]
    assert gain == pytest.approx(1 - rmse["real + true"] / rmse["real only"], abs=1e-4)
    [unstretched] = [point for point in result["arms"]["real only"]["trade_off"] if point["stretch"] == 1]
    assert unstretched["rmse"] == pytest.approx(rmse["real only"], abs=1e-3)
    with pytest.raises(SerwedError, match="asks for 50 strong training storms"):
        serwed_jax.study(storms, tmp_path, sweep=[50], **options)


def test_classic_augmentation_zooms_and_changes_brightness():
    radii = np.hypot(*(np.indices((32, 32)) - 15.5))
    disks = np.repeat(100.0 * (radii < 8)[None, ..., None], 200, axis=0).astype(np.float32)
    augmented = perturb_images(disks, Metadata.create_generic(1), np.random.default_rng(0), 1)
    zooms = np.sqrt((augmented > 50).mean(axis=(1, 2, 3)) / (radii < 8).mean())
    assert (zooms.min(), zooms.max()) == pytest.approx(np.exp([-0.25, 0.25]), abs=0.06)
    assert np.ptp(augmented[:, 13:19, 13:19].mean(axis=(1, 2, 3))) > 30
