import pytest

from ranks import Ranks


@pytest.fixture(scope="session")
def ranks():
    pytest.importorskip("torch")
    pool = Ranks()
    yield pool
    pool.close()
