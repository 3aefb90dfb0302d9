from . import datasets, get, io, kg, model, nn, pl, pp, tl
from ._encoder import Encoder
from ._priors import Ontology

__all__ = ["Encoder", "Ontology", "datasets", "get", "io", "kg", "model", "nn", "pl", "pp", "tl"]
__version__: str
