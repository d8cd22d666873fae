import json

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, flatten_weights, read_files

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.runs.log import read_log
from serwed_jax.runtime.files import lock_directory

HELD_OUT = "sim000,sim001,sim002"


def test_training_beats_the_gaussian_and_writes_previews_and_a_record(generator):
    last = read_log(generator.run.path)[-1]
    assert last["validation_loss"] < 0.98 * last["gaussian_loss"]  # an untrained network has 1
    assert sorted(path.name for path in (generator.run.path / "samples").iterdir()) == [
        "step-0000300.png",
        "step-0000600.png",
    ]
    record = json.loads((generator.run.path / "run.json").read_text())
    assert (record["held_out_storms"], len(record["training_storms"])) == (HELD_OUT.split(","), 9)


def test_held_out_frames_do_not_affect_the_weights(storms, tmp_path):
    changed = Dataset(
        np.where((storms["storm"] == "sim000")[:, None, None, None], 0, storms.images), storms.table, storms.metadata
    )
    first, second = (
        serwed_jax.train(dataset, tmp_path / str(index), steps=10, settings=TINY, holdout="sim000")
        for index, dataset in enumerate((storms, changed))
    )
    np.testing.assert_array_equal(flatten_weights(first.weights), flatten_weights(second.weights))


def test_finished_run_is_unchanged_and_differing_settings_are_named(generator, data, storms):
    out, original_files = generator.run.path, read_files(generator.run.path)
    options = {"steps": 600, "settings": TINY | {"checkpoints": 2, "keep": "all"}, "holdout": HELD_OUT}
    assert serwed_jax.train(data, out, **options).step == generator.step
    with pytest.raises(SerwedError, match="seed: saved 0, now 1"):
        serwed_jax.train(data, out, seed=1, **options)
    with pytest.raises(SerwedError, match="the data is not that of"):
        serwed_jax.train(storms.select(slice(150)), out, **options)
    with lock_directory(out, "trainer"), pytest.raises(SerwedError, match="Another trainer"):
        serwed_jax.train(data, out, **options)
    assert read_files(out) == original_files


def test_start_from_inherits_weights_and_training_storms(generator, storms, tmp_path):
    subset = storms.select(storms.table["storm"].isin(["sim000", "sim001", "sim005"]).to_numpy())
    with pytest.raises(SerwedError, match="was trained on sim005"):
        serwed_jax.train(subset, tmp_path / "run", steps=1, start_from=generator.run.path, holdout="sim005")
    child = serwed_jax.train(
        subset, tmp_path / "run", steps=1, start_from=generator.run.path, settings=["lr=1e-9"], holdout="sim000"
    )
    np.testing.assert_allclose(flatten_weights(child.weights), flatten_weights(generator.weights), atol=1e-6)
    assert set(child.run.record.training_storms) == {"sim001", *generator.run.record.training_storms}


@pytest.mark.filterwarnings("ignore:The data has no storm ids")
def test_unlabelled_images_train_unconditionally(storms, tmp_path):
    generator = serwed_jax.train(Dataset(storms.images.repeat(2, axis=-1)), tmp_path / "run", steps=2, settings=TINY)
    assert generator.sample(3).images.shape == (3, 16, 16, 2)
    with pytest.raises(SerwedError, match="not conditioned on wind"):
        generator.sample(wind=50)


def test_any_column_can_be_a_condition_with_missing_values(storms, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "storm": storms["storm"],
            "heat": rng.choice([-1, 1, np.nan], 192),
            "basin": rng.choice(["NA", "EP", None], 192),
        }
    )
    offset = 50 * table["heat"].fillna(0) + 150 * (table["basin"] == "EP")
    dataset = Dataset(0.1 * storms.images + offset.to_numpy()[:, None, None, None], table)
    generator = serwed_jax.train(dataset, tmp_path / "run", steps=600, settings=TINY | {"conditions": "heat,basin"})
    means = (
        generator.sample(32, given={"basin": ["NA", "EP"], "heat": [-1, 1]}, sampler_steps=12)
        .images.reshape(4, -1)
        .mean(axis=1)
    )
    assert (np.diff(means) > 15).all(), means
