"""Refusing feature names that are not gene names, and finding the column that holds them."""

from anndata import AnnData

from scbinn import _slots
from scbinn._messages import examples
from scbinn._priors import Matching, Ontology, match_features

_MAX_ROW_NUMBER = 100_000


def check_names(
    adata: AnnData,
    names: list[str],
    matching: Matching,
    ontology: Ontology,
    *,
    gene_symbols: str | None,
    organism: str | None,
) -> None:
    """Refuse names that match nothing, or that match only because row numbers look like Entrez ids."""
    numeric = all(name.isdecimal() for name in names)
    if not numeric and _share_known(matching) >= 0.1 and matching.n_matched:
        return
    source = "var_names" if gene_symbols is None else f"var[{gene_symbols!r}]"
    row_numbers = numeric and _are_row_numbers(sorted(map(int, names)), matching)

    ours = tuple(f"{key}_" for key in _slots.mask_keys(adata))
    columns = [
        name
        for name, dtype in adata.var.dtypes.items()
        if isinstance(name, str) and dtype.kind in "OSU" and not name.startswith(ours)
    ]
    others = {
        column: match_features(_slots.feature_names(adata, column), ontology, organism=organism) for column in columns
    }
    best = max(others, key=lambda column: others[column].n_matched, default=None)
    if best is not None and others[best].n_matched:
        agree = sum(a.genes == b.genes != () for a, b in zip(matching.resolved, others[best].resolved, strict=True))
        contradicted = numeric and _share_known(others[best]) > 0.5 and agree < 0.1 * len(names)
        if row_numbers or contradicted or others[best].n_matched > 2 * matching.n_matched:
            raise ValueError(
                f"{source} ({examples(names, 3)}) are not gene names that the ontology has, but var[{best!r}] "
                f"({examples(adata.var[best], 3)}) are. Pass gene_symbols={best!r}."
            )
    if row_numbers:
        raise ValueError(
            f"{source} ({examples(names)}) look like row numbers, not Entrez ids. "
            "Put gene names in var_names, or in a column of var that you name with gene_symbols=."
        )
    if not matching.n_matched:
        raise ValueError(
            f"No feature matches a gene of the ontology. {source} has {examples(names)}; the ontology has "
            f"{examples(ontology.annotations['gene'].unique())}. The names were read as organism="
            f"{matching.organism!r}. Set organism=, gene_symbols= or synonyms=."
        )


def _share_known(matching: Matching) -> float:
    return sum(bool(found.genes) for found in matching.resolved) / len(matching.resolved)


def _are_row_numbers(numbers: list[int], matching: Matching) -> bool:
    """Tell row numbers from Entrez ids: about half of the small numbers are one, and there is no id 0."""
    if numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers))):
        return True
    return matching.organism != "other" and numbers[-1] < _MAX_ROW_NUMBER and _share_known(matching) < 0.85
