import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import serwed_jax
from serwed_jax import SerwedError
from serwed_jax.report.scorecard_page import SCORECARD_FILE_PATTERNS, Gallery, write_scorecard_report

FORMULA = "=1+<b>"


def read_table(directory, name):
    return pd.read_csv(directory / "tables" / f"{name}.csv")


def list_linked_files(directory):
    return set(re.findall(r'href="([^"]+)"', (directory / "report.html").read_text()))


def list_exported_files(directory):
    paths = [*directory.glob("figures/*"), *directory.glob("tables/*")]
    return {path.relative_to(directory).as_posix() for path in paths}


def create_estimate(value):
    return {"value": value, "interval": [value - 1 / 7, value + 1 / 7]}


@pytest.fixture(name="scorecard", scope="module")
def write_complete_scorecard(storms, tmp_path_factory):
    """Return the directory and the metrics of a report that has every section."""
    metrics = serwed_jax.evaluate(
        data=storms, samples=serwed_jax.simulate(6, 16, 16, seed=1), holdout=["sim000", "sim001", "sim002"]
    )
    auc = {name: create_estimate(1 / 3) for name in ("samples", "real", "gaussian")}
    scores = {"auc": auc | {"limit": 0.25, "failed": True}}
    metrics["rare_end"] = {"strong": 96, "frames": 30, "storms": 3, "scores": scores, "reason": None}
    metrics["classes"] = [{"name": FORMULA, "frames": 20, "storms": 3, "scores": {"auc": auc}}]
    correlation = {name: create_estimate(0.5) for name in ("samples", "real", "held_out", "unrelated")}
    trend = {name: {"clips": 1, "storms": None, "eye_contrast": [-2.5, None]} for name in ("samples", "real")}
    metrics["clips"] = {
        "frames": 2,
        "hours": 6,
        "correlation": correlation | {"range": [0.4, 0.6], "failed": False},
        "courses": [{"name": "steady"} | trend],
    }
    frames = storms.images[:2]
    gallery = Gallery(
        storms.metadata,
        0,
        [{"name": FORMULA, "real": frames[:0], "samples": frames}],
        [{"sample": frames[0], "training": frames[1], "name": FORMULA, "ratio": 2 / 3}],
        [{"name": "steady", "real": frames[None], "samples": frames[None]}],
    )
    directory = tmp_path_factory.mktemp("scorecard")
    write_scorecard_report(directory, metrics, gallery, [{"step": 1, "loss": 1.0}], "infrared")
    return directory, metrics


def test_scorecard_links_to_every_file_and_its_patterns_match_only_those(scorecard):
    directory, _ = scorecard
    names = list_exported_files(directory)
    assert list_linked_files(directory) == names
    assert set(SCORECARD_FILE_PATTERNS) == set(map(re.escape, {"report.html", *names}))


def test_pdfs_embed_truetype_fonts_and_have_no_timestamp(scorecard):
    contents = [path.read_bytes() for path in scorecard[0].glob("figures/*.pdf")]
    assert len(contents) == 7
    for content in contents:
        assert b"/FontFile2" in content
        assert b"/Type3" not in content
        assert b"/CreationDate" not in content


def test_scorecard_tables_have_the_metrics_at_full_precision(scorecard):
    directory, metrics = scorecard
    scores = read_table(directory, "scores").set_index(["score", "set"])
    for key, entry in metrics["overall"]["scores"].items():
        for name in ("samples", "real", "gaussian"):
            expected = np.array([entry[name]["value"], *(entry[name]["interval"] or [None] * 2)], float)
            actual = scores.loc[(key, name), ["value", "interval_low", "interval_high"]].to_numpy(float)
            np.testing.assert_array_equal(actual, expected)
    rare_end = read_table(directory, "rare_end")
    columns = ["class", "set", "value", "interval_low", "limit", "failed"]
    assert list(rare_end.loc[0, columns]) == ["96 kt and above", "samples", 1 / 3, 1 / 3 - 1 / 7, 0.25, True]
    assert rare_end.loc[1:, ["limit", "failed"]].isna().all(axis=None)
    eye_contrasts = read_table(directory, "clip_eye_contrast")[["hour", "eye_contrast"]]
    np.testing.assert_array_equal(eye_contrasts[:2], [[0, -2.5], [6, np.nan]])


def test_scorecard_escapes_labels_and_ids(scorecard):
    directory, _ = scorecard
    assert set(read_table(directory, "class_scores")["class"]) == {f"'{FORMULA}"}
    assert list(read_table(directory, "closest_pairs")["training_frame"]) == [f"'{FORMULA}"]
    assert FORMULA not in (directory / "report.html").read_text()


def test_rare_end_follows_the_overall_scores(scorecard):
    headings = re.findall("<h2>(.*)</h2>", (scorecard[0] / "report.html").read_text())
    assert headings[1:4] == ["Scores against the held-out storms", "The rare end: 96 kt and above", "Scores by class"]


class BrightnessRegressor:
    def fit(self, images, targets):
        self.coefficients = np.polyfit(images.mean(axis=(1, 2, 3), dtype=float), targets, 1)

    def predict(self, images):
        return np.polyval(self.coefficients, images.mean(axis=(1, 2, 3), dtype=float))


def test_study_exports_its_report_and_preserves_user_files_when_an_older_study_resumes(storms, tmp_path):
    dataset = replace(storms, table=storms.table.assign(storm="@" + storms.table["storm"]))
    options = {"folds": 2, "seeds": 1, "diffusion": False, "detector": BrightnessRegressor()}
    result = serwed_jax.study(dataset, tmp_path, **options)
    contents = {name: (tmp_path / name).read_bytes() for name in list_exported_files(tmp_path)}
    assert list_linked_files(tmp_path) == contents.keys()
    assert sorted(read_table(tmp_path, "folds")["test_storm"]) == [f"'@sim{index:03d}" for index in range(12)]
    for section in ("scores", "differences"):
        row = read_table(tmp_path, section).set_index(["arm", "score"]).loc["real only", "rmse"]
        expected = result["arms"]["real only"][section]["rmse"]
        assert [row["value"], row["interval_low"], row["interval_high"]] == [expected["value"], *expected["interval"]]

    # The record of an older study lists no figures or tables, so such files are the user's.
    plan = json.loads((tmp_path / "plan.json").read_text())
    older_patterns = [pattern for pattern in plan["files"] if not pattern.startswith(("figures", "tables"))]
    (tmp_path / "plan.json").write_text(json.dumps(plan | {"files": older_patterns}))
    for name in contents:
        (tmp_path / name).unlink()
    (user_file := tmp_path / "tables" / "scores.csv").write_text("user file")
    for force in (False, True):
        with pytest.raises(SerwedError, match=r"scores\.csv is not part of the earlier study"):
            serwed_jax.study(dataset, tmp_path, force=force, **options)
    user_file = user_file.rename(user_file.with_name("user.csv"))
    serwed_jax.study(dataset, tmp_path, **options)
    assert json.loads((tmp_path / "plan.json").read_text()) == plan
    assert {name: (tmp_path / name).read_bytes() for name in contents} == contents
    serwed_jax.study(dataset, tmp_path, force=True, **options)
    assert user_file.read_text() == "user file"
