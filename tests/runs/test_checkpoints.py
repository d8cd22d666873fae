import shutil

import pytest
from helpers import find_largest_file, flip_bit

import serwed_jax
from serwed_jax import SerwedError


def test_load_detects_a_flipped_bit_in_a_checkpoint(generator, tmp_path):
    shutil.copytree(generator.run.path, tmp_path / "run")
    flip_bit(find_largest_file(tmp_path / "run" / "checkpoints" / "600"))
    with pytest.raises(SerwedError, match="hash does not match"):
        serwed_jax.load(tmp_path / "run", step="last")
    assert serwed_jax.load(tmp_path / "run", step=300).step == 300
