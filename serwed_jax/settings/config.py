"""Frozen, validated settings. `configs/default.yaml` holds each default and its description."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from serwed_jax.errors import SerwedError, format_list, suggest_name
from serwed_jax.runtime.files import PathLike, expand_path
from serwed_jax.settings.fields import (
    AS_LIST,
    OR_AUTO,
    Added,
    BelowOne,
    Count,
    Fraction,
    Names,
    NonNegative,
    Positive,
    Role,
    Seed,
    Width,
)
from serwed_jax.settings.yaml_parser import MAX_CONFIG_BYTES, parse_yaml

MAX_GUIDANCE = 100
# The module that defines each network's `SPEC`. It is imported on first use, so that settings load without JAX.
NETWORK_MODULES = {
    "compact": "serwed_jax.networks.compact_unet",
    "components": "serwed_jax.networks.component_mlp",
    "context_unet": "serwed_jax.networks.context_unet",
}


class LoopConfig(BaseModel):
    """The settings that the training loop reads, whatever its task."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    optimiser: Literal["muon", "adam"]
    batch_size: Annotated[int, Field(ge=1, le=1 << 20)]
    lr: Positive
    adam_beta2: BelowOne
    weight_decay: NonNegative
    clip_norm: Positive | None
    ema_decay: BelowOne
    ema_warmup: bool

    checkpoints: Count
    checkpoint_epochs: Count | None
    keep: Literal["best_and_last", "last", "all"]
    validate_on: Literal["ema", "raw"]

    parallel: Annotated[Literal["jit", "pmap"], Role.EXECUTION]
    steps_a_dispatch: Annotated[Literal["auto"] | Annotated[int, Field(ge=1, le=100)], Role.EXECUTION]
    batch_parts: Annotated[Literal["auto"] | Count, Role.EXECUTION]
    tensorboard: Annotated[bool, Role.EXECUTION]
    deterministic: Annotated[bool, Role.EXECUTION, Added(legacy_value=True)]


class Config(LoopConfig):
    """All settings of a generator, as `load_config` returns them. docs/reference/settings.md describes each.

    Example:
        >>> config = serwed_jax.load_config("paper")
        >>> isinstance(config, serwed_jax.Config), config.timesteps
        (True, 500)
    """

    network: Annotated[str, Role.INHERITED]
    widths: Annotated[tuple[Width, ...], AS_LIST, Field(min_length=1, max_length=6), *OR_AUTO, Role.INHERITED]
    blocks: Annotated[int, Field(ge=1, le=32), *OR_AUTO, Role.INHERITED]
    patch: Annotated[int, Field(ge=1, le=16), *OR_AUTO, Role.INHERITED]
    shallow_blocks: Annotated[int, Field(ge=0, le=32), *OR_AUTO, Role.INHERITED, Added(legacy_value=0)]

    conditions: Annotated[Literal["auto", "contexts"] | tuple[str, ...], AS_LIST, Role.INHERITED]
    context_dropout: BelowOne
    wind_jitter: Annotated[BelowOne, *OR_AUTO]
    jitter_storms: Annotated[Count | None, *OR_AUTO, Added(legacy_value=None)]

    scaler: Annotated[Literal["channel", "pixel", "minmax"], Role.INHERITED]
    clip: Annotated[Literal["limits", "training"], Role.INHERITED]
    holdout_fraction: BelowOne
    rotation: Literal["random", "twins", "none"]
    warp_share: Annotated[BelowOne, *OR_AUTO, Role.INHERITED]
    warp_above: NonNegative
    warp_strain: Annotated[float, Field(ge=0, le=0.5)]
    order: Literal["balanced", "epochs"]
    balance: Fraction
    max_repeats: Annotated[float, Field(ge=1)]

    noise: Literal["fresh", "keyed", "stored"]
    noise_seed: Seed
    noise_levels: Literal["continuous", "grid"]
    level_median: Annotated[Positive, *OR_AUTO]
    level_spread: Positive
    timesteps: Annotated[int, Field(ge=2, le=10_000)]
    beta_first: Annotated[float, Field(gt=0, lt=1)]
    beta_last: Annotated[float, Field(gt=0, lt=1)]
    loss: Literal["whitened", "noise", "teacher"]
    whitening: Fraction

    steps: Annotated[Count | None, *OR_AUTO]
    epochs: Count | None
    lr: Annotated[Positive, *OR_AUTO]
    lr_final_ratio: Fraction
    warmup_steps: Annotated[int, Field(ge=0)]
    seed: Seed
    validation_draws: Annotated[int, Field(ge=1, le=1 << 20)]

    sampler: Annotated[Literal["spectral", "dpm", "ddim", "ddpm"], *OR_AUTO, Role.SAMPLER]
    sampler_steps: Annotated[Annotated[int, Field(ge=1, le=10_000)] | None, Role.SAMPLER]
    guidance: Annotated[float, Field(ge=0, le=MAX_GUIDANCE), Role.SAMPLER]
    autoguidance: Annotated[float, Field(ge=0, le=MAX_GUIDANCE), *OR_AUTO, Role.SAMPLER, Added(legacy_value=1.0)]
    start: Literal["spectrum", "white"]

    constraints: Names
    penalties: Names
    penalty_weight: NonNegative

    precision: Literal["auto", "float32", "bfloat16"]
    device_data_mb: Annotated[NonNegative, Role.EXECUTION]

    @field_validator("network", mode="before")
    @classmethod
    def _validate_network(cls, name: Any) -> Any:
        if str(name) not in (*NETWORK_MODULES, "auto"):
            raise ValueError(f"it should be {' or '.join(map(repr, NETWORK_MODULES))} or 'auto'")
        return name

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        if self.beta_first > self.beta_last:
            raise ValueError("beta_first must not exceed beta_last")
        if self.timesteps * (self.beta_first + self.beta_last) > 80:
            raise ValueError("timesteps, beta_first and beta_last give noise levels too large for float32")
        return self

    @property
    def is_distilled(self) -> bool:
        """Whether the network was trained as part of one short sampler, and so is not a denoiser."""
        return self.loss == "teacher"


Settings = Mapping[str, Any] | Sequence[str]


def list_settings(role: Role) -> list[str]:
    return [name for name, field in Config.model_fields.items() if role in field.metadata]


def get_legacy_settings() -> dict[str, Any]:
    """Return the value of each `Added` setting for a record that lacks it."""
    return {
        name: annotation.legacy_value
        for name, field in Config.model_fields.items()
        for annotation in field.metadata
        if isinstance(annotation, Added)
    }


def restore_saved_settings(config: Config, saved: Mapping[str, Any]) -> Config:
    """Return `config` for resuming from the `saved` settings.

    A setting whose rule differs between releases is not chosen again. A setting that the saving release lacked keeps
    its legacy value.
    """
    legacy_names = [name for name, value in get_legacy_settings().items() if saved[name] == value]
    return copy_auto_settings(config, saved, ["network", "patch", "widths", "sampler", "lr", *legacy_names])


def copy_auto_settings(config: Config, saved: Mapping[str, Any], names: Sequence[str]) -> Config:
    """Return `config` with the `saved` value of each of `names` that is "auto"."""
    return load_config(config, {name: saved[name] for name in names if getattr(config, name) == "auto"})


def load_config(config: PathLike | Config = "default", settings: Settings = ()) -> Config:
    """Load and validate a generator's settings.

    Args:
        config: a preset's name ("default", "paper" or "large"), a YAML file or a `Config`.
        settings: overrides, as a mapping or as "key=value" strings.

    Returns:
        The frozen settings. A value of "auto" is resolved when a run starts.

    Example:
        >>> config = serwed_jax.load_config("default", ["batch_size=64", "widths=48,96"])
        >>> config.batch_size, config.widths, config.patch
        (64, (48, 96), 'auto')
    """
    values = config.model_dump() if isinstance(config, Config) else _read_config_file(str(config))
    values = _apply_overrides(values, parse_settings(settings), "the settings")
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[-1]
        reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not detail["loc"]:
            raise SerwedError(f"The settings conflict: {reason}.") from None
        name = str(detail["loc"][0])
        raise SerwedError(f"Setting {name} cannot be {str(values.get(name))[:80]}: {reason}.") from None


def parse_settings(settings: Settings) -> dict[str, Any]:
    if isinstance(settings, Mapping):
        return dict(settings)
    return {key: parse_yaml(text, f"{key} in `settings`") for key, text in map(split_assignment, settings)}


def split_assignment(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not (separator and key.strip() and value.strip()):
        raise SerwedError(f"{text!r} is not of the form NAME=VALUE.")
    return key.strip(), value.strip()


def find_presets() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    directory = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"  # wheel, checkout
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def _read_config_file(name: str) -> dict[str, Any]:
    path = find_presets().get(name) or expand_path(name)
    if not path.is_file():
        raise SerwedError(f"{name} is neither a file nor a preset. The presets are: {format_list(find_presets())}.")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise SerwedError(f"Cannot read {path}: {error.strerror}.") from None
    values = parse_yaml(content, str(path))
    if not isinstance(values, dict):
        raise SerwedError(f"{path} must hold one 'name: value' per line, with a space after the colon.")
    if path == find_presets()["default"]:
        return values
    preset = values.pop("preset", "default")
    if str(preset) not in find_presets():
        raise SerwedError(f"{path} names the preset {preset}. {suggest_name(str(preset), find_presets())}")
    return _apply_overrides(_read_config_file(preset), values, str(path))


def _apply_overrides(values: dict[str, Any], overrides: Mapping[Any, Any], source: str) -> dict[str, Any]:
    for name, value in overrides.items():
        if name not in Config.model_fields:
            hint = suggest_name({"learning_rate": "lr"}.get(name, str(name).lower()), Config.model_fields)
            raise SerwedError(f"Unknown setting {name} in {source}. {hint}")
        if isinstance(value, bool) and Config.model_fields[name].annotation is not bool:
            raise SerwedError(f"Setting {name} in {source} is not a boolean, so it cannot be {str(value).lower()}.")
    if overrides.get("steps") is not None or overrides.get("epochs") is not None:  # either replaces the other
        values = values | {"steps": None, "epochs": None}
    return values | dict(overrides)
