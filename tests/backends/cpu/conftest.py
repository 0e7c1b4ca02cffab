import pytest

from srngen.backends.cpu import launch


@pytest.fixture
def eager_threads(monkeypatch):
    """Five threads, whatever the work and the machine."""
    monkeypatch.setattr(launch, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(launch, "thread_limit", lambda asked: asked or 5)
