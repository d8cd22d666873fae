import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import serwed_jax

ROOT = Path(__file__).parents[1]
TINY = {"widths": [16], "blocks": 1, "batch_size": 8, "checkpoints": 1, "validation_draws": 32, "sampler_steps": 3}
TINY_FLAGS = [word for name, value in TINY.items() for word in ("--set", f"{name}={value}")]


def start_python(*arguments, devices=1, platforms="cpu", prefix=(), **options):
    """Start a Python subprocess with `devices` CPU devices."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": platforms}
    command = [*prefix, sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )


def wait_for_process(process, status=0):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def flatten_weights(weights):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(weights)])


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def find_largest_file(directory):
    return max((path for path in directory.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def make_track(hours, winds, storm="a"):
    return pd.DataFrame({"storm": storm, "relative_time": 3600.0 * np.array(hours), "wind": np.array(winds, float)})


def prepare_indexed_frames(directory, table, **options):
    """Prepare and load frames whose pixels all equal their row index in `table`."""
    np.save(directory / "frames.npy", np.arange(len(table), dtype=float)[:, None, None, None] * np.ones((8, 8, 1)))
    table.to_csv(directory / "table.csv", index=False)
    result = serwed_jax.prepare(
        directory / "frames.npy", directory / "out.npz", table=directory / "table.csv", **options
    )
    return serwed_jax.load_dataset(result.path)


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def write_archive(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content := content.encode() if isinstance(content, str) else content)
            archive.addfile(member, io.BytesIO(content))
    return path
