import re
from pathlib import Path

import pandas as pd

from scbinn._messages import examples
from scbinn._priors import Ontology

from ._gmt import read_gmt
from ._text import FilePath, read_rows

_ANNOTATION_FILES = ["ReactomePathways*.gmt*", "UniProt2Reactome*", "NCBI2Reactome*", "Ensembl2Reactome*"]
_TRANSCRIPT_OR_PROTEIN = re.compile(r"ENS[A-Z]*[TP]\d")


def read_reactome(folder: FilePath, *, species: str = "Homo sapiens") -> Ontology:
    """Read a Reactome release from the files on its download page.

    Parameters
    ----------
    folder
        Holds `ReactomePathways.txt`, `ReactomePathwaysRelation.txt` and a file of annotations. That is the first
        there of `ReactomePathways.gmt` (zipped or not; human only), `UniProt2Reactome.txt`, `NCBI2Reactome.txt` and
        `Ensembl2Reactome.txt`, or their `_All_Levels` forms.
    species
        The species, as Reactome writes it.
    """
    folder = Path(folder).expanduser()
    pathways = _rows(_find(folder, ["ReactomePathways.txt*"]), 3)
    names = {term: name for term, name, of_species, *_ in pathways if of_species == species}
    if not names:
        known = sorted({row[2] for row in pathways})
        raise ValueError(f"ReactomePathways.txt has no pathway of species={species!r}. It has {examples(known, 20)}.")

    edges = _rows(_find(folder, ["ReactomePathwaysRelation.txt*"]), 2)
    relations = [(child, parent) for parent, child, *_ in edges if parent in names and child in names]
    if not relations:
        raise ValueError(f"ReactomePathwaysRelation.txt in {folder} joins no two pathways of {species}.")

    path = _find(folder, _ANNOTATION_FILES if species == "Homo sapiens" else _ANNOTATION_FILES[1:])
    if ".gmt" in path.suffixes:
        annotations = read_gmt(path, description=True).annotations
    else:
        pairs = [(term, gene) for gene, term, *_ in _rows(path, 2) if not _TRANSCRIPT_OR_PROTEIN.match(gene)]
        annotations = pd.DataFrame(pairs, columns=["term", "gene"])
    annotations = annotations[annotations["term"].isin(names)]
    if annotations.empty:
        raise ValueError(f"{path} annotates no pathway of {species}.")
    return Ontology(
        pd.DataFrame(relations, columns=["child", "parent"]),
        annotations,
        names=names,
        release=f"Reactome from {folder.resolve().name}/{path.name}",
    )


def _rows(path: Path, n_fields: int) -> list[list[str]]:
    return [fields for _, fields in read_rows(path, n_fields, comment="#")]


def _find(folder: Path, patterns: list[str]) -> Path:
    for pattern in patterns:
        # The mappings to reactions and physical entities share the prefix, but have other columns.
        files = [path for path in sorted(folder.glob(pattern)) if not re.search("Reactions|_PE_", path.name)]
        if files:
            return files[0]
    found = examples(sorted(path.name for path in folder.glob("*")))
    raise FileNotFoundError(f"{folder} has no {' or '.join(patterns)}. Its files: {found}.")
