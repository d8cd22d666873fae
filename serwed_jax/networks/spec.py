"""What the package must know about a network. Each network's module defines one `SPEC`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import flax.linen as nn
from jax.typing import DTypeLike

from serwed_jax.settings.config import NETWORK_MODULES, Config

type Shape = tuple[int, ...]  # (H, W, C) for frames, (K, H, W, C) for clips


@dataclass(frozen=True)
class NetworkSpec:
    """The network is called as `network(images, noise_level_input, conditions)`, and returns the images' shape.

    Attributes:
        build_network: from resolved settings, the example's shape and the compute dtype.
        choose_widths: the value of `widths=auto`, from the example's shape and `patch`.
        estimate_training_bytes: the float32 memory of one example's gradient, which sets `batch_parts=auto`.
        predicts_noise: True if it predicts the noise from t / T, and so trains on the grid of noise levels.
            False if it corrects the Gaussian denoiser, at any noise level.
        has_single_width: True if `widths` must have one entry.
        min_cpu_microbatch_size: smaller microbatches are slower on a CPU, even if they fit its cache.
        needs_device_per_core: True if XLA runs most of its operations on one CPU core.
        has_shallow_head: True if it supports `shallow_blocks`, and then takes the keyword `autoguidance`.
        uses_components: True if it maps the images' principal components, and not the images.
        auto_settings: its values of settings that are "auto", in place of the general rules.
    """

    build_network: Callable[[Config, Shape, DTypeLike], nn.Module]
    choose_widths: Callable[[Shape, int], list[int]]
    estimate_training_bytes: Callable[[Config, Shape], int]
    predicts_noise: bool = False
    has_single_width: bool = False
    min_cpu_microbatch_size: int = 0
    needs_device_per_core: bool = False
    has_shallow_head: bool = False
    uses_components: bool = False
    auto_settings: Mapping[str, Any] = field(default_factory=dict)


def get_network_name(config: Config) -> str:
    """Return "compact" for "auto", which holds unless `choose_network` replaces it for the data."""
    return "compact" if config.network == "auto" else config.network


def get_network_spec(config: Config) -> NetworkSpec:
    spec: NetworkSpec = import_module(NETWORK_MODULES[get_network_name(config)]).SPEC
    return spec


def uses_noise_grid(config: Config) -> bool:
    """Return whether training sees only the T grid levels: fixed noise and noise prediction need an integer t."""
    return config.noise_levels == "grid" or config.noise != "fresh" or get_network_spec(config).predicts_noise
