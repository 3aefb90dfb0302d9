import pytest
from helpers import cite_seq, prepare, prepare_cite, tissue, train


@pytest.fixture
def adata():
    return prepare(tissue())


@pytest.fixture
def mdata():
    return prepare_cite(cite_seq())


@pytest.fixture(scope="session")
def model():
    return train(prepare(tissue()), max_epochs=40)
