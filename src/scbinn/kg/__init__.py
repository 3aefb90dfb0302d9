"""Modules learned from a knowledge graph, which is an AnnData with a matrix per relation in `obsp`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
