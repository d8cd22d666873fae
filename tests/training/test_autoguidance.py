"""Test the shallow head, and the extrapolation away from it."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import TINY

import serwed_jax
from serwed_jax import SerwedError


@pytest.fixture(name="deep_generator", scope="module")
def train_deep_generator(data, tmp_path_factory):
    return serwed_jax.train(data, tmp_path_factory.mktemp("runs") / "run", steps=200, settings=TINY | {"blocks": 3})


@pytest.fixture(name="denoise", scope="module")
def make_denoising_function(deep_generator):
    noisy = np.random.default_rng(0).normal(size=(2, 16, 16, 1))

    @jax.jit
    def denoise_images(weights, scale, wind=1.0):
        return deep_generator.model.make_denoiser(weights, autoguidance=scale)(
            noisy, np.ones(2), wind * np.ones((2, 2))
        )

    return denoise_images


def test_scale_extrapolates_from_the_shallow_head_through_the_full_network(deep_generator, denoise):
    shallow, deep, guided = (denoise(deep_generator.weights, scale) for scale in (0.0, 1.0, 2.5))
    assert np.abs(deep - shallow).max() > 1e-2
    np.testing.assert_allclose(guided, shallow + 2.5 * (deep - shallow), atol=1e-4)


def test_shallow_head_is_trained_and_ignores_later_blocks_and_the_conditions(deep_generator, denoise):
    weights = deep_generator.weights
    assert weights["shallow_head"]["kernel"].any()
    projections = weights["Blocks_0"]["narrow"] * np.float32([1, 1, 0])[:, None, None]
    truncated = weights | {"Blocks_0": weights["Blocks_0"] | {"narrow": projections}}
    np.testing.assert_allclose(denoise(truncated, 0.0), denoise(weights, 0.0), atol=1e-4)
    assert np.abs(denoise(truncated, 1.0) - denoise(weights, 1.0)).max() > 1e-2
    np.testing.assert_allclose(denoise(weights, 0.0, -1.0), denoise(weights, 0.0), atol=1e-4)
    assert np.abs(denoise(weights, 1.0, -1.0) - denoise(weights, 1.0)).max() > 1e-2


def test_sampling_uses_the_scale_and_denoising_does_not(deep_generator, serwed):
    config = deep_generator.model.config
    default, explicit, unguided = (
        deep_generator.sample(2, wind=100, keep_copies=True, autoguidance=scale).images
        for scale in (None, config.autoguidance, 1)
    )
    np.testing.assert_array_equal(default, explicit)
    assert np.abs(default - unguided).max() > 0.5
    serwed(
        "sample",
        deep_generator.run.path,
        "--wind",
        100,
        "-n",
        2,
        "--keep-copies",
        "--autoguidance",
        1,
        "--out",
        "a.npz",
    )
    np.testing.assert_allclose(serwed_jax.load_dataset("a.npz").images, unguided, atol=1e-2)

    model = replace(deep_generator.model, config=serwed_jax.load_config(config, {"autoguidance": 5}))
    np.testing.assert_array_equal(
        replace(deep_generator, model=model).denoise(default, 20), deep_generator.denoise(default, 20)
    )


def test_student_learns_its_teachers_scale(deep_generator, data, tmp_path):
    teacher = serwed_jax.train(
        data, tmp_path / "teacher", start_from=deep_generator.run.path, steps=1, settings={"autoguidance": 3}
    )
    student = serwed_jax.distill(tmp_path / "teacher", tmp_path / "student", steps=100, sampler_steps=4)
    options = {"wind": 100, "keep_copies": True}
    guided_error, unguided_error = (
        np.std(
            student.sample(**options).images - teacher.sample(**options, sampler_steps=12, autoguidance=scale).images
        )
        for scale in (3, 1)
    )
    assert guided_error < 0.7 * unguided_error
    with pytest.raises(SerwedError, match=r"is distilled.*`autoguidance`"):
        student.sample(autoguidance=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"blocks": 3, "shallow_blocks": 3}, "at most 2 for network=compact with blocks=3, got 3"),
        ({"network": "context_unet", "shallow_blocks": 1}, "at most 0 for network=context_unet"),
        ({"autoguidance": 1.5}, "autoguidance must be 1 with shallow_blocks=0, got 1.5"),
    ],
)
def test_settings_without_a_valid_shallow_head_are_rejected(storms, tmp_path, settings, message):
    with pytest.raises(SerwedError, match=message):
        serwed_jax.train(storms, tmp_path / "run", settings=TINY | settings)
    assert not (tmp_path / "run").exists()


def test_run_without_a_shallow_head_rejects_the_option(generator):
    with pytest.raises(SerwedError, match="`autoguidance` has no effect"):
        generator.sample(autoguidance=1.5)
