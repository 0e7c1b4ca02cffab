"""Tests of real CuPy over a mocked driver. The mock is for life, so test_dry_run.py gives them a process."""
