import io

import obonet
import pandas as pd

from scbinn._messages import check_choice
from scbinn._priors import Ontology

from ._text import FilePath, read_lines, read_rows

_NAMESPACES = {"bp": "biological_process", "mf": "molecular_function", "cc": "cellular_component"}
_GAF_FIELDS = 15


def read_go(obo: FilePath, gaf: FilePath, *, namespace: str, electronic: bool = True) -> Ontology:
    r"""Read one namespace of the Gene Ontology, with its `is_a` and `part_of` relations.

    Obsolete terms and negated (`NOT`) annotations are left out, and alternative ids resolve to their term.

    Parameters
    ----------
    obo
        The ontology, such as `go-basic.obo`.
    gaf
        The annotations, such as `goa_human.gaf.gz`.
    namespace
        "biological_process", "molecular_function" or "cellular_component", or "BP", "MF" or "CC".
    electronic
        Whether to keep annotations that no curator has reviewed (evidence code IEA).

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> import scbinn as sb
    >>> with TemporaryDirectory() as folder:
    ...     obo, gaf = Path(folder, "go.obo"), Path(folder, "human.gaf")
    ...     _ = obo.write_text("ontology: go\n\n[Term]\nid: GO:0006955\nnamespace: biological_process\n")
    ...     _ = gaf.write_text("UniProtKB\tP06239\tLCK\tinvolved_in\tGO:0006955\t\tIDA" + "\t" * 10)
    ...     sb.io.read_go(obo, gaf, namespace="BP").gene_sets()
    {'GO:0006955': {'LCK'}}
    """
    namespace = _NAMESPACES.get(namespace.lower(), namespace)
    check_choice("namespace", namespace, _NAMESPACES.values())
    lines = (line.strip() + "\n" for line in read_lines(obo))
    graph = obonet.read_obo(io.StringIO("".join(lines)))
    terms = {term: tags for term, tags in graph.nodes(data=True) if tags.get("namespace") == namespace}
    if not terms:
        raise ValueError(f"{obo} has no term in the namespace {namespace!r}. Is it an OBO file of the Gene Ontology?")
    current = {old: term for term, tags in terms.items() for old in tags.get("alt_id", [])} | {t: t for t in terms}

    relations = [
        (child, current[parent])
        for child, parent, relation in graph.edges(keys=True)
        if relation in {"is_a", "part_of"} and child in terms and parent in current
    ]
    annotations = []
    for _, (_, accession, symbol, qualifier, term, _, evidence, *_) in read_rows(gaf, _GAF_FIELDS, comment="!"):
        if term in current and "NOT" not in qualifier.upper().split("|") and (electronic or evidence != "IEA"):
            annotations.append((current[term], symbol or accession))
    if not annotations:
        raise ValueError(f"{gaf} annotates no {namespace} term of {obo}. Do the two files belong together?")
    return Ontology(
        pd.DataFrame(relations, columns=["child", "parent"]),
        pd.DataFrame(annotations, columns=["term", "gene"]),
        names={term: tags.get("name", term) for term, tags in terms.items()},
        release=f"Gene Ontology {graph.graph.get('data-version', '')}".strip(),
    )
