"""Test that a noise store holds standard Gaussian white noise, and plot it as in the paper's Figure 2."""

from dataclasses import dataclass

import numpy as np
import scipy.stats

from serwed_jax.errors import SerwedError
from serwed_jax.formats.pictures import format_owner_comment, make_picture_kind
from serwed_jax.noise.keyed import compute_keyed_noise
from serwed_jax.noise.store import NoiseStore
from serwed_jax.runtime.files import PathLike, expand_path
from serwed_jax.runtime.outputs import Output

_FIGURE_KIND = "noise figure"
_SAMPLED_VALUE_COUNT = 1 << 19
_TOLERANCE_STANDARD_ERRORS = 5


@dataclass(frozen=True)
class NoiseCheck:
    """Statistics of a random sample of a store's tiles.

    Attributes:
        tiles: the number of tiles sampled.
        statistics: the value of each statistic, by name.
        failed: the names of the statistics that are outside their tolerance for standard white noise.
    """

    tiles: int
    statistics: dict[str, float]
    failed: list[str]


def claim_figure(figure: PathLike, store: PathLike, force: bool) -> Output:
    if expand_path(figure).suffix.lower() != ".png":
        raise SerwedError(f"`figure` must end in .png, got {figure}.")
    return Output.claim_path(expand_path(figure), make_picture_kind(_FIGURE_KIND), force, [expand_path(store)])


def check_noise(store: PathLike, figure: PathLike | None = None, *, force: bool = False) -> NoiseCheck:
    """Test that a random sample of a noise store's tiles is standard Gaussian white noise.

    Args:
        store: the directory that `write_noise` wrote.
        figure: a `.png` path for a plot of eight tiles and a histogram of all sampled values, or None for no plot.
        force: whether to replace an earlier noise figure at `figure`.

    Returns:
        A `NoiseCheck` with the number of `tiles` sampled, their dimensionless `statistics` by name, and the names of
        the statistics that `failed`, which is empty for a valid store.

    Example:
        >>> record = serwed_jax.write_noise("storms.npz", "noise", settings={"timesteps": 4})
        >>> result = serwed_jax.check_noise("noise")
        >>> result.tiles, result.failed
        (768, [])
    """
    output = claim_figure(figure, store, force) if figure else None
    noise_store = NoiseStore.open_store(expand_path(store))
    image_count, timestep_count, *tile_shape = noise_store.record.shape
    tile_count = min(max(8, _SAMPLED_VALUE_COUNT // int(np.prod(tile_shape))), image_count * (timestep_count // 2))
    # Odd t only, so that the tiles at t and at t + 1 are disjoint sets.
    rows, pair_indices = np.divmod(
        np.random.default_rng(0).choice(image_count * (timestep_count // 2), tile_count, replace=False),
        timestep_count // 2,
    )
    timesteps = 2 * pair_indices + 1
    tiles = noise_store.read_tiles(rows, timesteps)
    error_bound = _TOLERANCE_STANDARD_ERRORS / np.sqrt(tiles.size)
    neighbour_products: np.ndarray = tiles[..., 1:, :] * tiles[..., :-1, :]
    tests = {  # name: (value, expected, tolerance)
        "mean": (tiles.mean(dtype=float), 0, error_bound),
        "deviation": (tiles.std(dtype=float), 1, error_bound),
        "distance from the normal law": (scipy.stats.kstest(tiles.ravel(), "norm").statistic, 0, error_bound / 2),
        "correlation with the next pixel": (neighbour_products.mean(), 0, error_bound),
        "correlation with the next t": (np.mean(tiles * noise_store.read_tiles(rows, timesteps + 1)), 0, error_bound),
        "largest difference from keyed noise": (
            np.abs(tiles - compute_keyed_noise(noise_store.record.seed, rows, timesteps, tuple(tile_shape))).max(),
            0,
            1e-3,
        ),
    }
    if output:
        _plot_tiles(tiles, rows, timesteps, output)
    failed = [name for name, (value, expected, tolerance) in tests.items() if not abs(value - expected) <= tolerance]
    return NoiseCheck(tile_count, {name: float(test[0]) for name, test in tests.items()}, failed)


def _plot_tiles(tiles: np.ndarray, rows: np.ndarray, timesteps: np.ndarray, output: Output) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 4.6), layout="constrained")
    panels = figure.subplot_mosaic("abcdHH;efghHH")
    for name, tile, row, timestep in zip("abcdefgh", tiles, rows, timesteps, strict=False):
        panels[name].imshow(tile[..., 0].reshape(-1, tile.shape[-2]), cmap="gray", vmin=-3, vmax=3)
        panels[name].set_title(f"image {row}, t = {timestep}\nmean {tile.mean():.2f}, sd {tile.std():.2f}", fontsize=9)
        panels[name].set_axis_off()
    _, bin_edges, _ = panels["H"].hist(
        tiles.ravel(), bins=80, range=(-4, 4), density=True, label=f"{len(tiles)} stored tiles"
    )
    panels["H"].plot(bin_edges, scipy.stats.norm.pdf(bin_edges), "k", label="standard normal")
    panels["H"].legend(loc="upper left", fontsize=8)
    with output.publish_result() as temporary_path:
        figure.savefig(temporary_path, format="png", metadata={"comment": format_owner_comment(_FIGURE_KIND)})
