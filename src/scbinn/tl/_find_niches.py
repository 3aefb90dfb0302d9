import numpy as np
import pandas as pd

from scbinn import _programs
from scbinn._anndata import slots
from scbinn._anndata.access import Data, check_writable, detach
from scbinn._anndata.graphs import is_spatial
from scbinn._base.arguments import check_count
from scbinn._base.blas import one_blas_thread
from scbinn._base.messages import Refusal, logger
from scbinn._base.seeds import DEFAULT_SEED, resolve_seed
from scbinn.model import BINN
from scbinn.nn._kernels import kernel_threads

from ._arguments import check_model


def find_niches(
    data: Data,
    model: BINN,
    *,
    n_niches: int | None = None,
    fill_missing: bool = False,
    check_scale: bool = True,
    key_added: str = "niche",
    rng: int | np.random.Generator | None = DEFAULT_SEED,
) -> None:
    """Cluster the cells of all sections together, by what lies around them.

    How far to look is chosen from the data. Each call clusters anew, so put the sections to compare in one object.

    Parameters
    ----------
    data
        Has the spatial graph that the model's setup names.
    model
        Trained without a label.
    n_niches
        By default the number from 3 to 12 whose clusters are most stable and distinct, or 1 if the tissue has no
        pattern.
    fill_missing, check_scale
        As in `model.BINN.predict`.
    key_added
        The column of `obs` to write.
    rng
        The seed.

    Returns
    -------
    Nothing. Writes a categorical to `obs[key]`, in which "0" is the largest niche. For `get.niches`, the programmes'
    scores go to `obsm[key + "_programs"]`, and their names and the scale to `uns[key + "_programs"]`.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=100, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.pp.spatial_neighbors(adata, library_key="donor")
    >>> sb.model.BINN.setup_anndata(adata, graph_key="spatial")
    >>> sb.tl.find_niches(adata, sb.tl.train(adata), n_niches=2)
    >>> adata.obs["niche"].cat.categories.tolist()
    ['0', '1']
    """
    check_writable(data)
    slots.check_key(key_added)
    check_model(model)
    fitted = model.program_model
    if n_niches is not None:
        check_count("n_niches", n_niches, maximum=min(_programs.MAX_NICHES, data.n_obs))
    setup = fitted.plan.setup
    if key_added in [setup.batch_key, setup.group_key, setup.sample_key, *setup.covariate_arguments]:
        raise ValueError(f"key_added={key_added!r} is a column that the setup names. Choose another.")
    graph_key = setup.graph_key
    if graph_key is None or not is_spatial(data, graph_key):
        raise Refusal(
            f"Niches need a spatial graph, and the model has graph_key={graph_key!r}. Run sb.pp.spatial_neighbors, or "
            "give your own graph a key with 'spatial' in it. Then name that in the setup, and train again."
        )
    dataset = fitted.read(data, fill_missing=fill_missing, check_scale=check_scale, with_graph=True)
    with kernel_threads(), one_blas_thread():
        codes, hops, scores = _programs.find_niches(fitted, dataset, n_niches, np.random.default_rng(resolve_seed(rng)))
    n_found = codes.max() + 1
    logger.info(f"{n_found} niche(s), from each cell's surroundings out to {hops} hops.")

    detach(data)
    data.obs[key_added] = pd.Categorical.from_codes(codes, np.arange(n_found).astype(str))
    data.uns.pop(f"{key_added}_colors", None)
    data.obsm[f"{key_added}_programs"] = scores
    names = {"ids": fitted.programs.index.tolist(), "names": fitted.programs["name"].tolist()}
    data.uns[f"{key_added}_programs"] = slots.NICHES.stamp(
        {**names, "hops": hops, "model": model.fingerprint, "setup": setup.stored}
    )
