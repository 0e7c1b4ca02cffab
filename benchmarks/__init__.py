"""srngen against hand-written PyTorch and JAX: run `python -m benchmarks --help`."""
