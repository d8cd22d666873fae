"""Step time and images per second, for both networks, both precisions and each noise source.

It runs on simulated storms, on whatever devices JAX finds. With --peers it compares with PyTorch and diffusers instead.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from peers import race
from peers.task import format_median_range

import serwed_jax
from serwed_jax.cli.printing import print_table
from serwed_jax.loop.pacing import measure_step_seconds
from serwed_jax.loop.trainer import Trainer
from serwed_jax.networks.model import Model
from serwed_jax.noise.store import NoiseStore
from serwed_jax.sampling.generator import Generator
from serwed_jax.training.setup import plan_run
from serwed_jax.training.task import build_diffusion_task

PRESETS = {"compact": "default", "context_unet": "paper"}
PRECISIONS = ("float32", "bfloat16")
NOISE_SOURCES = ("fresh", "keyed", "stored")
FRAMES_PER_STORM = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=16, help="side of the frames")
    parser.add_argument("--frames", type=int, default=1000, help="at 16 px, each adds 0.5 MB to the noise store")
    parser.add_argument("--seconds", type=float, default=1, help="length of one timing")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--networks", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--scratch", help="directory for the noise store, which is deleted afterwards")
    race.add_arguments(parser.add_argument_group("the peer benchmark, which needs the `bench` extra"))
    options = parser.parse_args()
    if options.peers:
        race.run_benchmark(options)
        return

    print(f"jax {jax.__version__} on {jax.device_count()} x {jax.devices()[0].device_kind}; {options.size} px")
    dataset = serwed_jax.simulate(max(2, options.frames // FRAMES_PER_STORM), FRAMES_PER_STORM, options.size)
    with tempfile.TemporaryDirectory(dir=options.scratch) as directory:
        start_time = time.perf_counter()
        size_bytes = serwed_jax.write_noise(dataset, Path(directory, "noise"), config="default").size_bytes
        megabytes_per_second = size_bytes / 1e6 / (time.perf_counter() - start_time)
        print(f"Noise store: {size_bytes / 1e9:.2f} GB, written at {megabytes_per_second:.0f} MB/s")
        store = NoiseStore.open_store(Path(directory, "noise"))
        cases = itertools.product(options.networks, options.precisions)
        rows = [row for case in cases for row in measure_network(dataset, store, case[0], case[1], options)]
    header = ["network", "precision", "noise", "batch", "ms per step (range)", "images/s trained", "images/s sampled"]
    print_table(header, rows)


def measure_network(
    dataset: serwed_jax.Dataset, store: NoiseStore, network: str, precision: str, options: argparse.Namespace
) -> list[list[object]]:
    trainers = {}
    for noise in NOISE_SOURCES:
        settings = {"precision": precision, "noise": noise, "rotation": "random"}
        config = serwed_jax.load_config(PRESETS[network], settings)
        run = plan_run(Path(), dataset, None, config, None, None, None)
        trainers[noise] = Trainer.load_task(
            build_diffusion_task(run, dataset, config, store if noise == "stored" else None)
        )
    model_config = serwed_jax.load_config(run.record.config, {"noise": "fresh"})
    model, state = Model(model_config, run.spectrum, run.condition_width), trainers["fresh"].create_state()
    # The sources are interleaved, so that a change in the machine's load affects all of them.
    rounds = [
        [measure_step_seconds(trainer, state, options.seconds) for trainer in trainers.values()]
        for _ in range(options.rounds)
    ]
    samples_per_second = measure_sampling_rate(Generator(run, model, state.ema), options.seconds)
    return [
        [
            *(network, precision, noise, config.batch_size),
            format_median_range(1000 * seconds, 2),
            f"{config.batch_size / np.median(seconds):.0f}",
            f"{samples_per_second:.1f} ({model_config.sampler})" if noise == "fresh" else "",
        ]
        for noise, seconds in zip(trainers, np.transpose(rounds), strict=True)
    ]


def measure_sampling_rate(generator: Generator, seconds: float) -> float:
    """Return compiled samples per second with the preset's sampler, at the first count that takes `seconds`."""
    for count in (8**power for power in itertools.count()):
        for _ in range(2):
            start_time = time.perf_counter()
            sample_count = len(generator.sample_like(pd.DataFrame(index=range(count)), keep_copies=True))
        if (elapsed_seconds := time.perf_counter() - start_time) > seconds:
            break
    return sample_count / elapsed_seconds


if __name__ == "__main__":
    main()
