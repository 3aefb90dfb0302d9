"""The elastic net (Zou and Hastie 2005) for any objective.

A *lane* is one fit at one penalty. Lanes go side by side, so that each pass over the design serves them all. `_path`
hands them their penalties and columns, `_descent` and `_line_search` find their steps, and `_loss` their gradients.
"""

from ._fit import fit_elastic_net
