import pandas as pd

from scbinn._data import Data
from scbinn._homophily import labelled_edges


def neighborhoods(data: Data, labels_key: str, *, graph_key: str) -> pd.DataFrame:
    """Return the neighbourhood class distribution: for the cells of each class (a row), their senders' classes.

    Each row sums to 1. A graph can help even at low homophily, if these rows differ.

    Parameters
    ----------
    data, labels_key, graph_key
        As in `tl.homophily`.
    """
    edges, classes = labelled_edges(data, labels_key, graph_key)
    shares = pd.crosstab(edges["receiver"], edges["sender"], normalize="index")
    shares = shares.reindex(columns=range(len(classes)), fill_value=0.0).reindex(range(len(classes)))
    return shares.set_axis(pd.Index(classes, name="receiver")).set_axis(pd.Index(classes, name="sender"), axis=1)
