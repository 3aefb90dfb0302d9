"""Print, as Markdown, what `model.held_out` says of labels that mean nothing. The data are simulated.

python scripts/nulls.py [number of runs] [words that a design's name must have]
"""

import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import studies
from scipy.spatial.distance import cdist

import scbinn as sb

N_RUNS = 200
FIRST_SEED = 5000  # Lower ones went into designing the score.
N_GENES = 120
N_FACTORS = 3
LABELS = ["2 classes", "4 classes", "8 classes", "ordinal", "values", "survival"]


def expression(n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Return log values in which, as in real ones, a few factors move many genes."""
    loadings = rng.normal(0, 0.4, (N_FACTORS, N_GENES))
    return rng.normal(size=(n_rows, N_GENES)) + rng.normal(size=(n_rows, N_FACTORS)) @ loadings


def labelled(cause: np.ndarray, kind: str, rng: np.random.Generator) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Turn a number for each row into labels of some kind, and return them with their setup."""
    setup: dict[str, Any] = {"labels_key": "label"}
    if kind == "values":
        return pd.DataFrame({"label": cause}), setup | {"task": "regression"}
    if kind == "survival":
        columns = {"label": rng.random(len(cause)) < 0.7, "time": np.exp(cause)}
        return pd.DataFrame(columns), setup | {"time_key": "time"}
    n_classes = 3 if kind == "ordinal" else int(kind.split()[0])
    classes = pd.qcut(cause, n_classes, labels=list("abcdefgh"[:n_classes]))
    return pd.DataFrame({"label": classes}), setup | ({"task": "ordinal"} if kind == "ordinal" else {})


def cohort(x: np.ndarray, obs: pd.DataFrame, setup: dict[str, Any], xy: np.ndarray | None = None) -> ad.AnnData:
    """Set some data up, with every twelve genes in a pathway."""
    genes = [f"g{place}" for place in range(N_GENES)]
    adata = ad.AnnData((8 + x).astype(np.float32), obs.rename("row{}".format), pd.DataFrame(index=genes))
    net = pd.DataFrame({"source": [f"M{place // 12}" for place in range(N_GENES)], "target": genes})
    sb.pp.pathway_masks(adata, net, n_levels=2, key_added="reactome", organism="other")
    if xy is not None:
        adata.obsm["spatial"] = xy
        sb.pp.spatial_neighbors(adata, library_key="section")
    sb.model.BINN.setup_anndata(adata, **setup)
    return adata


def rows(kind: str, rng: np.random.Generator, n_rows: int = 120) -> ad.AnnData:
    """Return patients."""
    return cohort(expression(n_rows, rng), *labelled(rng.normal(size=n_rows), kind, rng))


def donors(kind: str, rng: np.random.Generator, *, key: str, n_donors: int = 24) -> ad.AnnData:
    """Return the cells of donors who differ in every gene, and have one label each. `key` is their argument."""
    donor = np.arange(n_donors).repeat(15)
    x = expression(n_donors, rng)[donor] / 2 + expression(len(donor), rng)
    obs, setup = labelled(rng.normal(size=n_donors), kind, rng)
    obs = obs.iloc[donor].reset_index(drop=True).assign(donor=[f"D{each}" for each in donor])
    return cohort(x, obs, setup | {key: "donor"})


def sections(kind: str, rng: np.random.Generator, *, n_sections: int, effect: float = 0) -> ad.AnnData:
    """Return tissue whose labels come in smooth regions. With an `effect`, twelve genes follow them."""
    n_cells = 900 // n_sections
    xy = rng.random((n_sections, n_cells, 2))
    bumps = [np.exp(-cdist(places, rng.random((6, 2)), "sqeuclidean") / 0.1) @ rng.normal(size=6) for places in xy]
    cause = np.concatenate([(field - field.mean()) / field.std() for field in bumps])
    x = expression(len(cause), rng)
    x[:, :12] += effect * np.sign(cause - np.median(cause))[:, None]
    obs, setup = labelled(cause, kind, rng)
    obs["section"] = [f"S{each}" for each in np.arange(n_sections).repeat(n_cells)]
    return cohort(x, obs, setup | {"group_key": "section", "graph_key": "spatial"}, np.vstack(xy))


def trained(draw: Callable[..., ad.AnnData], kind: str, seed: int) -> sb.model.BINN:
    """Train with the defaults."""
    return sb.tl.train(draw(kind, np.random.default_rng(seed)), progress_bar=False, rng=seed)


def fine_tuned(draw: Callable[..., ad.AnnData], kind: str, seed: int) -> sb.model.BINN:
    """Train on one cohort, and fine-tune on another."""
    query = draw(kind, np.random.default_rng([seed, 1]))
    model = sb.model.BINN.load_query_data(query, trained(draw, kind, seed), check_scale=False)
    model.train(progress_bar=False, rng=seed)
    return model


DESIGNS: dict[str, Callable[[str, int], sb.model.BINN]] = {
    "rows": partial(trained, rows),
    "donors": partial(trained, partial(donors, key="group_key")),
    "pooled": partial(trained, partial(donors, key="sample_key")),
    "one section": partial(trained, partial(sections, n_sections=1)),
    "two sections": partial(trained, partial(sections, n_sections=2)),
    "three sections": partial(trained, partial(sections, n_sections=3)),
    "fine-tuned rows": partial(fine_tuned, partial(rows, n_rows=60)),
    "fine-tuned section": partial(fine_tuned, partial(sections, n_sections=1)),
}


def run(design: str, kind: str, seeds: range) -> pd.DataFrame:
    """Return each run's first metric less chance's, and its p-value."""
    tables = [DESIGNS[design](kind, seed).held_out for seed in seeds]
    return pd.DataFrame(
        [{"gap": table.iloc[0, 0] - table.iloc[-1, 0], "pval": table["pval"].iloc[0]} for table in tables]
    )


def main(arguments: list[str]) -> None:
    """Print a row for each design and kind of label."""
    n_runs = int(arguments.pop(0)) if arguments and arguments[0].isdecimal() else N_RUNS
    summaries = {}
    for name, (design, kind) in {f"{each}, {kind}": (each, kind) for each in DESIGNS for kind in LABELS}.items():
        if all(word in name for word in arguments):
            runs = run(design, kind, range(FIRST_SEED, FIRST_SEED + n_runs))
            summaries[name] = {"Less chance": runs["gap"].mean(), "p < 0.05": (runs["pval"] < 0.05).mean()}
            print(name, *summaries[name].values(), runs["pval"].isna().sum(), file=sys.stderr, flush=True)
    studies.print_table(f"Meaningless labels, {n_runs} runs each", pd.DataFrame(summaries).T.rename_axis("Design"))


if __name__ == "__main__":
    logging.getLogger("scbinn").setLevel(logging.ERROR)
    main(sys.argv[1:])
