import matplotlib.pyplot as plt
import pytest
from helpers import cite_seq, prepare, prepare_cite, tissue, train

plt.switch_backend("agg")


@pytest.fixture
def adata():
    return prepare(tissue())


@pytest.fixture
def mdata():
    return prepare_cite(cite_seq())


@pytest.fixture(scope="session")
def model():
    return train(prepare(tissue()), max_epochs=40)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
