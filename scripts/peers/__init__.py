"""Benchmark against PyTorch peers (the paper's method and diffusers), run by `benchmark.py --peers`."""
