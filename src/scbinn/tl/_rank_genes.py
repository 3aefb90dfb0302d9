import pandas as pd

from scbinn._anndata.access import Data
from scbinn._anndata.labels import Label
from scbinn._checks import labelled_only
from scbinn._data import Setup, all_features, read_dataset, with_replicates
from scbinn._experiment import FormulaContrast
from scbinn._ranking import Question, Study, rank_features
from scbinn._tasks import Reference


def rank_genes(
    data: Data,
    *,
    target: Label | None = None,
    reference: Reference = None,
    design: str | None = None,
    contrast: FormulaContrast = None,
    by: str | None = None,
    independent_rows: bool = False,
    keep_odd: bool = False,
) -> pd.DataFrame:
    """Find which genes changed, on the replicates and the design of `rank_pathways`. The data is not changed.

    Parameters
    ----------
    data
        Has been through a setup. It needs no masks.
    target, reference, design, contrast, by, independent_rows, keep_odd
        As in `rank_pathways`.

    Returns
    -------
    A frame by feature, with the smallest `pval` first. Features that do not vary, or have under 10 counts, have no row.

    - `effect`, with its 95% interval from `ci_low` to `ci_high`: for counts a log2 fold change.
    - `pval`, of a moderated t-test, and `padj`, the false discovery rate over all features, groups and classes.
    - `share_target`, `share_reference`: the share of each side's cells in which it is above 0.
    - `name`, and the columns of `rank_pathways` that say what is compared, and in how many replicates and cells.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate(n_donors=6, n_cells=14, n_genes=300, effect=2)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    >>> genes = sb.tl.rank_genes(adata, by="lineage")
    >>> genes[["group", "comparison"]].iloc[0].tolist()
    ['T', 'case against control']
    """
    question = Question(target, reference, design, contrast, by, independent_rows, keep_odd)
    setup = question.setup_for(Setup.read(data))
    dataset = read_dataset(data, setup, all_features(data), columns=question.columns(data, setup), with_graph=False)
    is_measured = dataset.is_measured(list(dataset.matrices))
    dataset = with_replicates(data, labelled_only(dataset, dataset.cases_with(is_measured)))
    return rank_features(Study.read(data, dataset, question, is_measured))
