"""Pathway-masked graph neural networks for single-cell and spatial data."""

from importlib.metadata import version

import lazy_loader

# torch and scvi-tools take seconds to import, so each name in __init__.pyi loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version("scbinn")
