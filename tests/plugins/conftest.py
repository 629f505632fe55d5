import pytest
from support.plugins import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")
