"""Test whether the file that `augment` wrote helps a plain PyTorch CNN, on the storms of DATA that it lacks.

The baseline trains on the file's real frames, drawn to match its wind distribution. Both use classic augmentation.
The baseline gets the best of several lengths on the test storms themselves, which can only favour it.
"""

import argparse

import numpy as np
import pandas as pd
import torch
from torch import nn

import serwed_jax
from serwed_jax.cli import printing
from serwed_jax.data.labels import DEFAULT_STRONG_KNOTS
from serwed_jax.splits.storms import compute_storm_keys
from serwed_jax.studies.endpoint import Endpoint
from serwed_jax.studies.statistics import compare_arms

BATCH_SIZE = 64


def create_network(channel_count: int, side: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (16, 32, 64):
        layers += [nn.Conv2d(channel_count, width, 3, stride=2, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
        channel_count, side = width, (side + 1) // 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channel_count * side**2, 64), nn.ReLU(), nn.Linear(64, 1))


def augment_batch(images: torch.Tensor) -> torch.Tensor:
    """Apply any rotation, a zoom of up to 28%, a small shift and a change of brightness."""
    angle, log_zoom, x, y, gain, offset = 2 * torch.rand(6, len(images)) - 1
    cosine, sine = torch.exp(0.25 * log_zoom) * torch.stack([torch.cos(np.pi * angle), torch.sin(np.pi * angle)])
    matrices = torch.stack([cosine, -sine, 0.05 * x, sine, cosine, 0.05 * y], dim=1).reshape(-1, 2, 3)
    grid = nn.functional.affine_grid(matrices, list(images.shape), align_corners=False)
    warped = nn.functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return warped * (1 + 0.2 * gain.reshape(-1, 1, 1, 1)) + 0.2 * offset.reshape(-1, 1, 1, 1)


def fit_and_predict_winds(
    training: serwed_jax.Dataset, weights: np.ndarray, test: serwed_jax.Dataset, steps: int, seed: int
) -> np.ndarray:
    torch.manual_seed(seed)
    mean, deviation = np.nanmean(training.images), np.nanstd(training.images)
    images, test_images = (
        torch.tensor(np.nan_to_num((dataset.images - mean) / deviation)).permute(0, 3, 1, 2)
        for dataset in (training, test)
    )
    wind_mean, wind_deviation = training["wind"].mean(), training["wind"].std()
    targets = torch.tensor((training["wind"] - wind_mean) / wind_deviation, dtype=torch.float32)
    network = create_network(*images.shape[1:3])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for rows in np.random.default_rng(seed).choice(len(images), (steps, BATCH_SIZE), p=weights / weights.sum()):
        optimiser.zero_grad()
        nn.functional.mse_loss(network(augment_batch(images[rows]))[:, 0], targets[rows]).backward()
        optimiser.step()
        schedule.step()
    network.eval()
    with torch.no_grad():
        predictions = torch.stack([network(test_images.rot90(turns, (2, 3)))[:, 0] for turns in range(4)]).mean(dim=0)
    return wind_mean + wind_deviation * predictions.numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("augmented", help="the output of `serwed augment`")
    parser.add_argument("data", help="a dataset that includes the test storms")
    parser.add_argument("--strong", type=float, default=DEFAULT_STRONG_KNOTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--baseline-steps", type=int, nargs="+", default=[500, 1500, 4000])
    options = parser.parse_args()
    augmented, data = (serwed_jax.load_dataset(path) for path in (options.augmented, options.data))
    augmented, data = (dataset[np.isfinite(dataset["wind"])] for dataset in (augmented, data))
    real = augmented[~augmented.is_synthetic]
    test = data[~compute_storm_keys(data.table).isin(compute_storm_keys(real.table)).to_numpy()]
    real_bins, all_bins = (pd.Series(np.round(dataset["wind"] / 5)) for dataset in (real, augmented))
    real_weights = real_bins.map(all_bins.value_counts() / real_bins.value_counts()).to_numpy()
    baselines = {f"classic, {steps} steps": (real, real_weights, steps) for steps in options.baseline_steps}
    arms = baselines | {"real + synthetic": (augmented, np.ones(len(augmented)), options.steps)}
    predictions = {
        name: np.stack([fit_and_predict_winds(training, weights, test, steps, seed) for seed in range(options.seeds)])
        for name, (training, weights, steps) in arms.items()
    }
    endpoint = Endpoint(column="wind", threshold=options.strong)
    result = compare_arms(predictions, baselines, test["wind"], test["storm"], endpoint)
    rows = (
        [
            name,
            *(f"{arm['scores'][score]['value']:.2f}" for score in arm["gains"]),
            *map(format_gain, arm["gains"].values()),
        ]
        for name, arm in result["arms"].items()
    )
    printing.print_table(["arm", "rare RMSE", "overall RMSE", "rare gain", "overall gain"], rows)


def format_gain(gain: dict) -> str:
    return f"{gain['value']:.1%}" + (" ({:.1%} to {:.1%})".format(*gain["interval"]) if gain["interval"] else "")


if __name__ == "__main__":
    main()
