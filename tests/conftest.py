import matplotlib.pyplot as plt
import pytest
from helpers import prepare, tissue, train

plt.switch_backend("agg")


@pytest.fixture
def adata():
    return prepare(tissue())


@pytest.fixture(scope="session")
def model():
    return train(prepare(tissue()), max_epochs=40)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
