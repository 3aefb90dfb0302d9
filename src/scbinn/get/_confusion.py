import numpy as np
import pandas as pd

from scbinn._base.arguments import check_choice
from scbinn._evaluation import CrossValidation, check_results


def confusion(cv: CrossValidation, *, model: str | None = None) -> pd.DataFrame:
    """Count what each class's held-out cases were called.

    Parameters
    ----------
    cv
        From `tl.cross_validate`, of a label with classes.
    model
        Its name. By default the first.

    Returns
    -------
    A row per true class. There is a column per called class, with the number of cases as a mean over the repeats. Then
    come the class's `recall`, and the `precision` of its calls, which is NaN if it was never called.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> cv = sb.tl.cross_validate(adata, n_folds=2, n_repeats=1, baselines=False)
    >>> list(sb.get.confusion(cv))
    ['case', 'control', 'recall', 'precision']
    """
    check_results(cv)
    classes = cv.params["classes"]
    if not classes:
        raise ValueError(f"Only classes can be confused, and this is {cv.params['task']}. Use sb.get.calibration.")
    names = cv.predictions["model"].unique().tolist()
    check_choice("model", model, [None, *names])
    predictions = cv.predictions[cv.predictions["model"] == (names[0] if model is None else model)]
    truth = pd.Index(classes).get_indexer(predictions["label"])
    calls = predictions[[f"p({label})" for label in classes]].to_numpy(float).argmax(axis=1)
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (truth, calls), 1)
    counts /= predictions["repeat"].nunique()
    table = pd.DataFrame(counts, pd.Index(classes, name="label"), classes)
    hits = pd.Series(counts.diagonal(), table.index)
    rates = pd.DataFrame({"recall": hits / counts.sum(axis=1), "precision": hits / counts.sum(axis=0)})
    return pd.concat([table, rates], axis=1)
