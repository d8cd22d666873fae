"""Run `serwed train` as a script, with the same flags, for launchers such as Slurm and TPU pods."""

import sys

from serwed_jax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
