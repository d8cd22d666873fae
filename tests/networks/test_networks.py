import re
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import flatten_weights

from serwed_jax import SerwedError, load_config
from serwed_jax.data.metadata import Metadata
from serwed_jax.networks.context_unet import GroupNorm
from serwed_jax.networks.convolution import convolve_features
from serwed_jax.networks.layers import multiply_matrices
from serwed_jax.networks.model import Model, select_compute_dtype
from serwed_jax.runtime.compiling import compile_jit
from serwed_jax.training.auto_settings import resolve_auto_settings

NETWORKS = {"compact": {"widths": [16, 32], "blocks": 1}, "context_unet": {"widths": [8]}}


def make_small_model(network, shape, **settings):
    return make_model(shape, settings={"network": network, **NETWORKS[network], **settings})


def make_model(shape, **options):
    return Model(
        resolve_auto_settings(load_config(**options), shape, Metadata.create_generic(shape[-1])),
        np.ones(shape, np.float32),
        3,
    )


def get_weight_shapes(model):
    return jax.eval_shape(model.initialise_weights, jax.random.key(0))


@pytest.mark.parametrize("network", NETWORKS)
def test_denoiser_depends_only_on_its_own_example(network):
    model, rng = make_small_model(network, (10, 14, 3), precision="float32"), np.random.default_rng(0)
    weights = jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype(np.float32), get_weight_shapes(model))
    inputs = [rng.normal(size=(2, 10, 14, 3)), np.ones(2), np.ones((2, 3))]
    denoise = jax.jit(model.make_denoiser(weights))
    before = denoise(*inputs)
    assert before.shape == (2, 10, 14, 3)
    for changed in inputs:
        changed[1] *= 2
        after = denoise(*inputs)
        np.testing.assert_allclose(after[0], before[0], atol=1e-5)
        assert np.abs(after[1] - before[1]).max() > 1e-4
        before = after


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("side", [16, 64, 128])
def test_bfloat16_precision_has_bfloat16_products_and_float32_weights(network, side, monkeypatch):
    if network == "context_unet":  # a CPU convolves in float32 at any precision
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    model = make_small_model(network, (side, side, 1), precision="bfloat16")
    weights = get_weight_shapes(model)

    def compute_loss(weights):
        return model.make_denoiser(weights)(jnp.ones((2, side, side, 1)), jnp.ones(2), jnp.ones((2, 3))).sum()

    lines = jax.jit(jax.grad(compute_loss)).lower(weights).as_text().splitlines()
    # The cosine transforms, which ask for the highest precision, are the only float32 products.
    products = [
        line for line in lines if re.search(r"stablehlo\.(dot_general|convolution)", line) and "HIGHEST" not in line
    ]
    assert len(products) > 20
    assert all("f32" not in line.rpartition(" : ")[2].partition("->")[0] for line in products)
    assert {leaf.dtype for leaf in jax.tree.leaves(jax.eval_shape(jax.grad(compute_loss), weights))} == {
        jnp.dtype("float32")
    }


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("size", [(1, 1), (5, 7), (8, 12)])
def test_convolution_and_its_gradient_match_flax(backend, size, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    rng = np.random.default_rng(0)
    features, kernel, cotangent = (
        rng.normal(size=shape).astype(np.float32) for shape in ((2, *size, 3), (3, 3, 3, 4), (2, *size, 4))
    )

    def convolve_with_flax(features, kernel):
        return nn.Conv(4, (3, 3), use_bias=False).apply({"params": {"kernel": kernel}}, features)

    def differentiate_layer(layer):
        output, pullback = jax.vjp(layer, features, kernel)
        return output, pullback(cotangent)

    actual, expected = map(compile_jit(differentiate_layer, static_argnums=0), (convolve_features, convolve_with_flax))
    np.testing.assert_allclose(flatten_weights(actual), flatten_weights(expected), atol=1e-4)


def test_default_network_flops_are_sublinear_in_pixels():
    def count_flops(side):
        model = make_model((side, side, 1))
        inputs = jnp.ones((1, side, side, 2)), jnp.ones(1), jnp.ones((1, 6))
        return (
            jax.jit(model.network.apply).lower({"params": get_weight_shapes(model)}, *inputs).cost_analysis()["flops"]
        )

    with jax.default_device(jax.devices("cpu")[0]):  # other backends do not count operations before compiling
        assert count_flops(32) < count_flops(64) < count_flops(128) < 0.6 * 16 * count_flops(32)


def test_pooling_gradient_is_finite_when_the_compiler_rounds_differently():
    network = make_small_model("context_unet", (8, 8, 1)).network
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(4, 8, 8, 1)).astype(np.float32), np.ones(4, np.float32), np.ones((4, 3), np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), *inputs)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype(np.float32), shapes)
    compute_gradient = jax.grad(lambda variables, *inputs: (network.apply(variables, *inputs) ** 2).mean())
    unoptimised = jax.jit(compute_gradient, compiler_options={"xla_backend_optimization_level": 0})
    assert np.isfinite(flatten_weights(unoptimised(variables, *inputs))).all()


@pytest.mark.parametrize(
    ("shape", "patch", "widths"),
    [
        ((8, 8, 1), 1, (96,)),
        ((16, 16, 1), 2, (96,)),
        ((32, 32, 1), 2, (48,)),
        ((32, 32, 10), 2, (80,)),
        ((4, 32, 32, 1), 4, (96,)),
        ((64, 64, 1), 4, (96,)),
        ((128, 128, 1), 4, (64, 96, 128)),
    ],
)
def test_auto_sizes_are_the_documented_ones(shape, patch, widths):
    config = make_model(shape).config
    assert (config.patch, config.widths) == (patch, widths)


def test_explicit_sizes_override_auto():
    config = make_model((128, 128, 1), settings={"widths": [32], "warp_share": 0.5}).config
    assert (config.widths, config.blocks, config.patch, config.warp_share) == ((32,), 6, 4, 0.5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_matmul_custom_gradient_matches_autodiff(dtype, tolerance):
    rng = np.random.default_rng(0)
    rows, kernel = jnp.asarray(rng.normal(size=(7, 5))), jnp.asarray(rng.normal(size=(5, 3)))
    actual, expected = (
        jax.grad(lambda *inputs, layer=layer: jnp.sin(layer(*inputs)).sum(), (0, 1))(rows, kernel)
        for layer in (lambda rows, kernel: multiply_matrices(rows, kernel.astype(dtype)), jnp.matmul)
    )
    np.testing.assert_allclose(flatten_weights(actual), flatten_weights(expected), atol=tolerance)
    assert multiply_matrices(rows, kernel.astype(dtype)).dtype == "float32"


def test_bfloat16_activations_approximate_the_float32_gradient():
    network, rng = make_small_model("compact", (8, 8, 1)).network, np.random.default_rng(0)
    inputs = [rng.normal(size=shape).astype(np.float32) for shape in ((2, 8, 8, 2), (2,), (2, 3))]
    shapes = jax.eval_shape(network.init, jax.random.key(0), *inputs)
    weights = jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype(np.float32), shapes)

    def compute_gradient(dtype):
        typed = network.clone(dtype=dtype, activation_dtype=dtype)
        return flatten_weights(jax.jit(jax.grad(lambda weights: jnp.mean(typed.apply(weights, *inputs) ** 2)))(weights))

    exact, rounded = compute_gradient("float32"), compute_gradient("bfloat16")
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)


def test_group_norm_matches_flax():
    rng = np.random.default_rng(0)
    features = rng.normal(3, 2, (2, 5, 7, 16)).astype(np.float32)
    weights = {"params": {name: rng.normal(size=16).astype(np.float32) for name in ("scale", "bias")}}
    expected = nn.GroupNorm(8, epsilon=1e-5).apply(weights, features)
    np.testing.assert_allclose(GroupNorm().apply(weights, features), expected, atol=1e-4)


def test_paper_network_has_the_published_parameter_count():
    model = Model(make_model((16, 16, 1), config="paper").config, np.ones((16, 16, 1), np.float32), 10)
    assert sum(leaf.size for leaf in jax.tree.leaves(get_weight_shapes(model))) == pytest.approx(1.49e6, rel=0.015)


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [
        ("gpu", "7.5", "float32"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("tpu", None, "bfloat16"),
        ("cpu", None, "float32"),
    ],
)
def test_precision_follows_the_device(platform, capability, expected):
    assert select_compute_dtype("auto", SimpleNamespace(platform=platform, compute_capability=capability)) == expected


def test_paper_network_rejects_several_widths():
    with pytest.raises(SerwedError, match="context_unet takes one width"):
        make_model((16, 16, 1), config="paper", settings={"widths": [16, 32]})
