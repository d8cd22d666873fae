"""This module is a third network: one `SPEC` and one registration make it trainable."""

import flax.linen as nn
import pytest
from helpers import TINY

import serwed_jax
from serwed_jax.networks.spec import NetworkSpec
from serwed_jax.settings.config import NETWORK_MODULES


class LinearNetwork(nn.Module):
    channels: int

    @nn.compact
    def __call__(self, images, log_noise_level, conditions):
        return nn.Dense(self.channels, kernel_init=nn.initializers.zeros)(images)


SPEC = NetworkSpec(lambda config, shape, dtype: LinearNetwork(shape[-1]), lambda *_: [8], lambda *_: 1000)


def test_registered_network_trains_reloads_and_samples(storms, tmp_path, monkeypatch):
    settings = TINY | {"network": "linear", "optimiser": "adam"}
    with pytest.raises(serwed_jax.SerwedError, match="network cannot be linear: it should be 'compact' or"):
        serwed_jax.load_config(settings=settings)
    monkeypatch.setitem(NETWORK_MODULES, "linear", __name__)
    generator = serwed_jax.train(storms, tmp_path / "run", steps=5, settings=settings)
    assert generator.weights["Dense_0"]["kernel"].any()
    assert generator.sample(2, wind=60, keep_copies=True).images.shape == (2, 16, 16, 1)
