"""The command line of the peer benchmark."""

import argparse
import os
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax

import serwed_jax
from peers.paper_step import compare_paper_step
from peers.referee import Referee
from peers.sampling_race import SamplingRace
from peers.training_race import TrainingRace
from serwed_jax.ingest.tables.storm_lists import parse_storm_list

_PARTS = ("training", "sampling", "paper")


def add_arguments(group: Any) -> None:
    group.add_argument("--peers", metavar="DATA", help="a prepared dataset with wind and storm ids")
    group.add_argument("--holdout", help="the validation storms, as comma-separated ids or a file")
    group.add_argument("--minutes", type=float, default=30, help="the peer's longest training")
    group.add_argument("--samples", type=int, default=1024, help="number of samples to score")
    group.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="the comparisons to run")
    group.add_argument("--peer-cache", help="directory that keeps the peer's trainings, for resuming on this machine")


def run_benchmark(options: argparse.Namespace) -> None:
    if not (find_spec("torch") and find_spec("diffusers")):
        raise SystemExit("--peers requires PyTorch and diffusers: pip install -e '.[bench]'")
    if not options.minutes > 0:
        raise SystemExit(f"--minutes must be positive, got {options.minutes:g}. `--parts paper` trains no peer.")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # leave GPU memory for the subprocesses
    dataset = serwed_jax.load_dataset(options.peers)
    referee = Referee(dataset, parse_storm_list(options.holdout, dataset.table))
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "torch", "diffusers"))
    print(f"{versions} on {jax.devices()[0].device_kind}; {dataset.images.shape[1]} px", flush=True)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch_directory:
        peer_directory = Path(options.peer_cache or scratch_directory)
        peer_directory.mkdir(parents=True, exist_ok=True)
        training_race = TrainingRace(referee, peer_directory, Path(scratch_directory))
        levels = training_race.train_peers(60 * options.minutes) if set(options.parts) != {"paper"} else []
        if "training" in options.parts:
            training_race.compare_training(levels, 60 * options.minutes)
        if "sampling" in options.parts:
            table = referee.select_held_out_frames(options.samples).table
            sampling_race = SamplingRace(referee, table, Path(scratch_directory), options.rounds)
            sampling_race.compare_sampling(levels[-1].recipe, levels[-1].weights_path, options.minutes)
    if "paper" in options.parts:
        compare_paper_step(referee, options.seconds, options.rounds)
