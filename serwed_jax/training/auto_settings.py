"""Resolves the settings that are "auto" from the data. docs/architecture.md gives the reasons."""

import math

from serwed_jax.data.metadata import Metadata
from serwed_jax.errors import SerwedError
from serwed_jax.networks.compact_unet import choose_patch, has_many_small_patches
from serwed_jax.networks.spec import get_network_name, get_network_spec
from serwed_jax.settings.config import Config, load_config

DEFAULT_STEPS = 18_000


def resolve_auto_settings(config: Config, shape: tuple[int, ...], metadata: Metadata) -> Config:
    """Resolve for frames or clips of `shape`. A run stores the result, so a change of these rules cannot alter it."""
    spec, side, network = get_network_spec(config), max(shape[-3:-1]), get_network_name(config)
    chosen = dict(spec.auto_settings) | {name: value for name, value in config if value != "auto"}
    patch = chosen.get("patch", choose_patch(shape))
    widths = chosen.get("widths") or spec.choose_widths(shape, patch)
    if spec.has_single_width and len(widths) != 1:
        raise SerwedError(f"network={network} takes one width, as in widths=64, got {len(widths)}.")
    blocks = chosen.get("blocks", 6 if len(widths) == 1 else 2)
    # The shallow head reads the first resolution, and at least one block must follow it.
    max_shallow_blocks = blocks - (len(widths) == 1) if spec.has_shallow_head else 0
    shallow_blocks = chosen.get("shallow_blocks", blocks // 3 if spec.has_shallow_head and len(widths) == 1 else 0)
    if shallow_blocks > max_shallow_blocks:
        raise SerwedError(
            f"shallow_blocks must be at most {max_shallow_blocks} for network={network} with blocks={blocks}, "
            f"got {shallow_blocks}."
        )
    if not shallow_blocks and chosen.get("autoguidance", 1) != 1:
        raise SerwedError(f"autoguidance must be 1 with shallow_blocks=0, got {config.autoguidance}.")
    autoguidance = 1.2 if has_many_small_patches(shape, patch) else 1.3
    has_vectors = bool(metadata.vector_pairs)
    automatic = {
        "network": network,
        "patch": patch,
        "widths": widths,
        "blocks": blocks,
        "shallow_blocks": shallow_blocks,
        "autoguidance": autoguidance if shallow_blocks else 1,
        "steps": DEFAULT_STEPS // math.prod(shape[:-3]),  # frames that are seen much more often are memorised
        "level_median": round(0.6 * max(1, side / 32) ** 0.75, 2),  # more pixels average out more noise
        "warp_share": 0 if has_vectors else 0.85,
        "wind_jitter": 0 if has_vectors else 0.08,
        "jitter_storms": 8,
        "lr": 8e-3,
        "sampler": "spectral",
    } | dict(spec.auto_settings)
    return load_config(config, {name: value for name, value in automatic.items() if getattr(config, name) == "auto"})
