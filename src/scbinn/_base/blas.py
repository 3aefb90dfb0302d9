"""Keeping the threads of NumPy's and SciPy's BLAS off the cores that the kernels need."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager:
    """Do without them. After each product, however small, they would spin for a tenth of a second."""
    return _libraries().limit(limits=1)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
