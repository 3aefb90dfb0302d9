from collections.abc import Mapping, Sequence
from typing import Literal

import pandas as pd
from anndata import AnnData

from scbinn import _slots
from scbinn._messages import check_choice, check_count, examples, logger
from scbinn._priors import BUNDLED, LAYERINGS, Hierarchy, Ontology, build_hierarchy, bundled_ontology, match_features

from ._name_check import check_names


def pathway_masks(
    data: AnnData,
    ontology: str | Ontology | pd.DataFrame = "reactome",
    *,
    n_levels: int = 3,
    layering: Literal["complete", "paper", "mulgonet"] = "complete",
    min_genes: int = 1,
    max_genes: int | None = None,
    organism: Literal["human", "mouse", "other"] | None = None,
    gene_symbols: str | None = None,
    synonyms: Mapping[str, str | Sequence[str]] | None = None,
    key_added: str | None = None,
) -> None:
    """Wire the features to levels of pathways.

    Parameters
    ----------
    data
        Its features may be symbols, old symbols, or Ensembl, Entrez or UniProt ids.
    ontology
        The bundled "reactome", "go_bp" or "go_mf", an `Ontology`, or a decoupler net. A net's weights are ignored,
        except that a weight of zero is no edge.
    n_levels
        The number of levels, counted down from the top-level terms. Level 1 is next to the genes.
    layering
        "complete" keeps every feature. "paper" and "mulgonet" keep only the genes that lie `n_levels` deep.
    min_genes, max_genes
        Drop level-1 units with fewer or more measured genes. Under "complete", features left without a pathway join
        the unannotated ones.
    organism
        The organism of the data. By default it is told from the names. Mouse genes reach a human ontology through
        orthologs. With "other", names are matched to the ontology's as they are.
    gene_symbols
        A column of `var` to use in place of `var_names`.
    synonyms
        A feature's gene or genes by its name, overriding the gene tables.
    key_added
        Where to store the masks. By default the bundled ontology's name, or else "custom".

    Returns
    -------
    Nothing. Writes `varm[key]` (features x level-1 units), `uns[key]` (terms, edges and parameters), and
    columns of `var` that start with the key. Read them with `get.masks` and `get.mapping`.

    Examples
    --------
    >>> import numpy as np, scbinn as sb
    >>> adata = AnnData(np.ones((1, 2)), var=pd.DataFrame(index=["ISG15", "IGJ"]))
    >>> sb.pp.pathway_masks(adata)
    >>> sb.get.mapping(adata)["genes"].tolist()
    [['ISG15'], ['JCHAIN']]
    """
    _slots.check_anndata(data)
    check_choice("layering", layering, LAYERINGS)
    check_choice("organism", organism, [None, "human", "mouse", "other"])
    check_count("n_levels", n_levels)
    check_count("min_genes", min_genes)
    if max_genes is not None:
        check_count("max_genes", max_genes, min_genes)
    prior = _as_ontology(ontology)
    key = key_added if key_added is not None else ontology if isinstance(ontology, str) else "custom"
    _slots.check_key(key)
    if (key in data.varm and key not in data.uns and f"{key}_status" not in data.var) or (
        key in data.uns and not (isinstance(data.uns[key], dict) and "terms" in data.uns[key])
    ):
        raise ValueError(f"{key!r} already holds something else in .uns or .varm. Choose another key_added.")

    names = _slots.feature_names(data, gene_symbols)
    matching = match_features(names, prior, organism=organism, synonyms=synonyms)
    check_names(data, names, matching, prior, gene_symbols=gene_symbols, organism=organism)
    mapping = pd.DataFrame(matching.resolved).assign(feature=names)
    limits = {"n_levels": n_levels, "min_genes": min_genes, "max_genes": max_genes}
    hierarchy = build_hierarchy(
        prior,
        matching,
        _slots.gene_labels(mapping),
        layering=layering,
        n_levels=n_levels,
        min_genes=min_genes,
        max_genes=max_genes,
    )
    params = {"release": prior.release, "layering": layering, "organism": matching.organism, **limits}
    _slots.write_masks(data, key, hierarchy, mapping, params | {"gene_symbols": gene_symbols})
    _report(key, hierarchy, mapping)


def _as_ontology(ontology: str | Ontology | pd.DataFrame) -> Ontology:
    if isinstance(ontology, Ontology):
        return ontology
    if isinstance(ontology, pd.DataFrame):
        if not {"source", "target"} <= set(ontology.columns):
            raise ValueError(f"A net needs the columns 'source' and 'target', but has {examples(ontology.columns)}.")
        net = ontology[ontology["weight"].fillna(1) != 0] if "weight" in ontology else ontology
        return Ontology(None, net[["source", "target"]].set_axis(["term", "gene"], axis=1))
    if not isinstance(ontology, str) or ontology not in BUNDLED:
        raise ValueError(
            f"ontology={ontology!r} is not one of {examples(BUNDLED)}, an Ontology or a decoupler net. "
            "Read a file with sb.io.read_gmt, read_go or read_reactome."
        )
    return bundled_ontology(ontology)


def _report(key: str, hierarchy: Hierarchy, mapping: pd.DataFrame) -> None:
    placed = (hierarchy.pathway_counts() > 0).sum()
    rest = "are left out" if hierarchy.terms["annotated"].all() else "go through unannotated units"
    statuses = ", ".join(f"{count:,} {status}" for status, count in mapping["status"].value_counts().items())
    logger.info(
        f"{key}: {placed:,} of {len(mapping):,} features reach a pathway"
        + (f", and the rest {rest}" if placed < len(mapping) else "")
        + f". Units per level: {', '.join(f'{mask.shape[0]:,}' for mask in hierarchy.masks)}. "
        + f"Names: {statuses} (see sb.get.mapping)."
    )
