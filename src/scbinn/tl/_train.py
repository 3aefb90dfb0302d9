from typing import Any

from scbinn._anndata.access import Data
from scbinn._base.keywords import scvi_keywords
from scbinn._estimators import Encoders
from scbinn.model import BINN

from ._arguments import split_arguments


@scvi_keywords
def train(data: Data, encoders: Encoders = None, **train_args: Any) -> BINN:
    """Build a model and train it.

    Parameters
    ----------
    data, encoders
        As in `model.BINN`.
    train_args
        As in `model.BINN.train`, and the options of `model.BINN`, such as `n_hidden`.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> model = sb.tl.train(adata, sb.Encoder(linear_path=False, dropout=0.1), max_epochs=30)
    >>> len(model.history)
    30
    """
    of_model, of_train = split_arguments(train_args)
    model = BINN(data, encoders, **of_model)
    model.train(**of_train)
    return model
