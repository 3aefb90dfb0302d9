"""Read ontologies and gene sets from their official files."""

from ._gmt import read_gmt
from ._go import read_go
from ._reactome import read_reactome

__all__ = ["read_gmt", "read_go", "read_reactome"]
