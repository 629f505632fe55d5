import pytest
from support.servers.openrouter import running_openrouter


@pytest.fixture
def openrouter(monkeypatch):
    with running_openrouter(monkeypatch) as running:
        yield running
