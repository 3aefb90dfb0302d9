"""What a model is made of, and what it computes. Nothing here looks at a label."""

from ._architecture import NETWORK, Architecture, Branch, ModelOptions
from ._arrangement import contacts, surroundings
from ._cell_types import CellTypes
from ._class_means import ClassMeans, class_means, type_sums
from ._linear_path import LinearPath, mean_over_senders
from ._network import AllLevels, Network
from ._outputs import GeneOutputs, as_measured, gathered, gene_outputs, network_outputs, outputs_of
from ._predictor import Predictor
from ._routing import NullModel, shares_by_evidence, write_routes
from ._seed import seeded
from ._signal import Signal
from ._sketches import sketch_cells, training_share
from ._tables import activities, activity_columns, attention_branches, graph_attention, pooling_weights
from ._terms import Coefficients, Terms
from ._weights import get_weights, set_weights
