"""A degree-corrected stochastic block model with a layer per relation, chosen by description length."""

from ._communities import among, communities, merged, thinned
from ._counts import as_graph, count
from ._length import length
from ._search import block_model, reassigned
