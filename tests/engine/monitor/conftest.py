import pytest
from support.live_traffic import MonitorProcess


@pytest.fixture
def monitor(root):
    process = MonitorProcess(root)
    with process.client:
        yield process
    process.stop()
