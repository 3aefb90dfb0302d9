import numpy as np
import pandas as pd

from scbinn._anndata import slots
from scbinn._anndata.access import Data, check_writable, detach
from scbinn._estimators import read_new_data
from scbinn._predictor import pooling_weights
from scbinn.model import BINN
from scbinn.nn._kernels import kernel_threads

from ._arguments import check_model

_WRITTEN = {"obs": ["prediction", "attention"], "obsm": ["probabilities", "attention_weights"], "uns": ["samples"]}


def predict(
    data: Data,
    model: BINN,
    *,
    fill_missing: bool = False,
    check_scale: bool = True,
    batch_size: int | None = None,
    key_added: str = slots.RESULTS,
) -> None:
    """Write a model's predictions into the data.

    Parameters
    ----------
    data, fill_missing, check_scale, batch_size
        As in `model.BINN.predict`.
    model
        A trained model.
    key_added
        The prefix of what is written.

    Returns
    -------
    Nothing. Writes the likeliest class, the value or the risk to `obs[key + "_prediction"]`, and a column per class to
    `obsm[key + "_probabilities"]`. In column names, "|" stands for "/".

    With a `sample_key`, each cell gets its sample's, and `uns[key + "_samples"]` has a row per sample. A network that
    pools by attention adds `model.get_attention` as `obsm[key + "_attention_weights"]`. `obs[key + "_attention"]` has
    those weights relative to the average cell of the same sample and branch, which is 1, so that samples compare.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> sb.tl.predict(adata, sb.tl.train(adata, max_epochs=30))
    >>> list(adata.obsm["binn_probabilities"])
    ['case', 'control']
    """
    check_writable(data)
    slots.check_key(key_added)
    check_model(model)
    estimator = model.estimator
    dataset = read_new_data(data, estimator, fill_missing=fill_missing, check_scale=check_scale)
    with kernel_threads():
        loaded = estimator.load(dataset, batch_size=batch_size)
        predictions = estimator.predict_loaded(loaded)
        network = estimator.predictor.network
        attention = pd.DataFrame() if network is None else pooling_weights(network, loaded)
    titles = slots.column_names(estimator.task.columns)
    case_of = dataset.case_of

    detach(data)
    for slot, names in _WRITTEN.items():
        for stale in {f"{key_added}_{name}" for name in names} & set(getattr(data, slot)):
            del getattr(data, slot)[stale]
    if model.classes:
        likeliest = np.where(loaded.coverage.covered, predictions.argmax(axis=1), -1)
        data.obsm[f"{key_added}_probabilities"] = pd.DataFrame(predictions[case_of], data.obs_names, titles)
        data.obs[f"{key_added}_prediction"] = pd.Categorical.from_codes(likeliest[case_of], model.classes)
    else:
        data.obs[f"{key_added}_prediction"] = predictions[case_of, 0]
    if dataset.pooled:
        samples = dataset.case_names.astype(str).rename(None)
        data.uns[f"{key_added}_samples"] = pd.DataFrame(predictions, samples, titles)
    if not attention.empty:
        relative_attention = attention * attention.groupby(case_of).transform("count")
        data.obsm[f"{key_added}_attention_weights"] = attention.set_axis(slots.column_names(attention.columns), axis=1)
        data.obs[f"{key_added}_attention"] = relative_attention.mean(axis=1).array
