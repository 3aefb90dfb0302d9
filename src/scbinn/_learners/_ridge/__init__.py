"""Ridge regression for any task. `_least_squares` poses it, and `_lanczos` solves it for all fits at once."""

from ._lanczos import Ridge
from ._least_squares import LeastSquares
