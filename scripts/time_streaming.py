"""Compare the training rate on a large Zarr dataset, read from disk, with that on some of its frames in memory."""

import argparse
import os
from pathlib import Path

import numpy as np
from peers.task import format_median_range

from serwed_jax.cli.printing import print_table
from serwed_jax.formats.datasets import load_real_data
from serwed_jax.loop.pacing import measure_step_seconds
from serwed_jax.loop.trainer import Trainer
from serwed_jax.settings.config import load_config
from serwed_jax.training.setup import plan_run
from serwed_jax.training.task import build_diffusion_task

LOADED_FRAME_COUNT = 2048


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=3, help="length of one timing")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a training setting")
    options = parser.parse_args()
    dataset, trainers = load_real_data(options.data), {}
    cases = {"memory": (dataset[:LOADED_FRAME_COUNT], []), "disk": (dataset, ["device_data_mb=0"])}
    for name, (frames, settings) in cases.items():
        config = load_config(settings=[*options.set, *settings])
        run = plan_run(Path(), frames, None, config, None, None, None)
        trainers[name] = Trainer.load_task(build_diffusion_task(run, frames, config))
    state, rounds = trainers["memory"].create_state(), []
    for _ in range(options.rounds):  # interleaved, so that a change in the machine's load affects both
        evict_page_cache(options.data)
        rounds.append([measure_step_seconds(trainer, state, options.seconds) for trainer in trainers.values()])
    memory_seconds, disk_seconds = np.transpose(rounds)
    print_table(
        ["ms per step from memory", "from disk", "relative rate"],
        [
            [
                format_median_range(values, 2)
                for values in (1000 * memory_seconds, 1000 * disk_seconds, memory_seconds / disk_seconds)
            ]
        ],
    )


def evict_page_cache(directory: Path) -> None:
    """Where the system supports it, make the next reads come from the disk."""
    for path in directory.glob("images/c.*") if hasattr(os, "posix_fadvise") else ():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    main()
