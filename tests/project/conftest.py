from importlib import import_module

import pytest


@pytest.fixture
def run(tmp_path):
    """Runs an example, checks that it drew its plot, and returns its finding."""

    def run(name, **options):
        finding = import_module(f"examples.{name}").main(tmp_path, **options)
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return finding

    return run
