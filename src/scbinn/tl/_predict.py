import pandas as pd
from anndata import AnnData

from scbinn import _slots
from scbinn.model._binn import BINN, check_model


def predict(
    data: AnnData,
    model: BINN,
    *,
    fill_missing: bool = False,
    check_scale: bool = True,
    batch_size: int | None = None,
    key_added: str = _slots.RESULTS,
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
    Nothing. Writes the likeliest class to `obs[key + "_prediction"]`, and a column per class to
    `obsm[key + "_probabilities"]`. In column names, "|" stands for "/".
    """
    _slots.check_anndata(data)
    _slots.check_key(key_added)
    check_model(model)
    probabilities = model.predict(data, fill_missing=fill_missing, check_scale=check_scale, batch_size=batch_size)
    data.obsm[f"{key_added}_probabilities"] = probabilities.set_axis(_slots.column_names(model.classes), axis=1)
    likeliest = probabilities.to_numpy().argmax(axis=1)
    data.obs[f"{key_added}_prediction"] = pd.Categorical.from_codes(likeliest, model.classes)
