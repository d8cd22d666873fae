"""Settings, a network and the data's spectrum, bound into a denoiser."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import joblib
import numpy as np

from serwed_jax.diffusion import schedule
from serwed_jax.diffusion.components import Components
from serwed_jax.diffusion.denoisers import (
    Denoiser,
    Network,
    make_component_denoiser,
    make_noise_prediction_denoiser,
    make_spectral_denoiser,
)
from serwed_jax.diffusion.loss import compute_noise_loss, compute_whitened_loss
from serwed_jax.diffusion.samplers import DEFAULT_STEP_COUNTS
from serwed_jax.diffusion.warping import WARP_CODE_WIDTH
from serwed_jax.errors import SerwedError
from serwed_jax.networks.spec import NetworkSpec, get_network_spec, uses_noise_grid
from serwed_jax.settings.config import Config

Weights = Any  # Flax's nested dictionary of arrays


def select_compute_dtype(precision: str, device: Any) -> jnp.dtype:
    """Resolve "auto" to bfloat16 where it is faster: TPUs, and NVIDIA GPUs from Ampere (compute capability 8) on."""
    if precision == "auto":
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        is_faster = device.platform == "tpu" or (device.platform == "gpu" and major.isdigit() and int(major) >= 8)
        precision = "bfloat16" if is_faster else "float32"
    return jnp.dtype(precision)


@dataclass(frozen=True, eq=False)
class Model:
    """Everything about a denoiser but its weights, which are float32 whatever the precision.

    Models compare by value, so that a run that is loaded again reuses its compiled functions.
    """

    config: Config  # resolved: no size is "auto"
    spectrum: np.ndarray  # (H, W, C) or for clips (K, H, W, C), of the scaled training frames
    condition_width: int
    components: Components | None = None  # for a network that uses them

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @cached_property
    def _digest(self) -> str:
        return joblib.hash((self.config.model_dump_json(), self.spectrum, self.condition_width, self.components))

    @property
    def pixel_count(self) -> int:
        """Pixels per example: of a frame, or of all frames of a clip."""
        return self.spectrum.size // self.spectrum.shape[-1]

    @cached_property
    def grid(self) -> np.ndarray:
        return schedule.compute_grid_noise_levels(self.config.timesteps, self.config.beta_first, self.config.beta_last)

    @property
    def spec(self) -> NetworkSpec:
        return get_network_spec(self.config)

    @cached_property
    def network(self) -> nn.Module:
        dtype = select_compute_dtype(self.config.precision, jax.local_devices()[0])
        return self.spec.build_network(self.config, self.spectrum.shape, dtype)

    @property
    def training_bytes(self) -> int:
        """The approximate memory of one example's gradient."""
        return self.spec.estimate_training_bytes(self.config, self.spectrum.shape)

    def make_denoiser(
        self, weights: Weights, warp_codes: jax.Array | None = None, autoguidance: float | jax.Array = 1.0
    ) -> Denoiser:
        """Return the denoiser with `weights`.

        Args:
            warp_codes: the warp of each training example. None denoises unwarped frames.
            autoguidance: 0 selects the shallow head, and 1 the whole network. Larger values extrapolate.
        """
        options: dict[str, Any] = {"autoguidance": autoguidance} if self.config.shallow_blocks else {}
        network: Any = partial(self.network.apply, {"params": weights}, **options)
        return self._wrap_network(network, warp_codes)

    def compute_losses(self, error: jax.Array, noise_levels: jax.Array) -> jax.Array:
        """Return each image's training loss, from its denoising `error`."""
        if self.config.loss == "noise":
            return compute_noise_loss(error, noise_levels)
        if self.components:
            variance, transform = self.components.component_variance, self.components.project_images
            return compute_whitened_loss(error, noise_levels, variance, self.config.whitening, transform)
        return compute_whitened_loss(error, noise_levels, self.spectrum, self.config.whitening)

    def initialise_weights(self, key: jax.Array) -> Weights:
        variables_by_collection: dict[str, Weights] = {}

        def initialise_network(*inputs: jax.Array) -> jax.Array:
            output, variables = self.network.init_with_output(key, *inputs)
            variables_by_collection.update(variables)
            return output

        self._wrap_network(initialise_network)(
            jnp.zeros((1, *self.spectrum.shape)), jnp.ones(1), jnp.zeros((1, self.condition_width))
        )
        return variables_by_collection["params"]

    def compute_sampling_levels(self, sampler: str, steps: int | None) -> np.ndarray:
        """Return the noise levels that `sampler` visits, within the range of training."""
        if uses_noise_grid(self.config) and (steps or 0) > len(self.grid):
            raise SerwedError(
                f"`sampler_steps` must be at most {len(self.grid)}, the run's number of noise levels, got {steps}."
            )
        if uses_noise_grid(self.config) and sampler in ("ddpm", "ddim"):
            default_steps = len(self.grid) if sampler == "ddpm" else min(len(self.grid), DEFAULT_STEP_COUNTS[sampler])
            return schedule.select_grid_noise_levels(self.grid, steps or default_steps)
        max_level = max(self.grid[-1], 0.1) if uses_noise_grid(self.config) else None
        return schedule.compute_sampling_noise_levels(steps or DEFAULT_STEP_COUNTS[sampler], self.spectrum, max_level)

    @property
    def start_spectrum(self) -> np.ndarray:
        return self.spectrum if self.config.start == "spectrum" else np.ones_like(self.spectrum)

    def _wrap_network(self, network: Network, warp_codes: jax.Array | None = None) -> Denoiser:
        def apply_with_warp_code(images: jax.Array, levels: jax.Array, conditions: jax.Array) -> jax.Array:
            if self.config.warp_share:
                code = jnp.zeros((len(images), WARP_CODE_WIDTH)) if warp_codes is None else warp_codes
                conditions = jnp.concatenate([conditions, code], axis=1)
            return network(images, levels, conditions)

        if self.components:
            return make_component_denoiser(apply_with_warp_code, self.components)
        if self.spec.predicts_noise:
            return make_noise_prediction_denoiser(apply_with_warp_code, self.grid)
        return make_spectral_denoiser(apply_with_warp_code, self.spectrum)
