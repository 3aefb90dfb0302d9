"""The model of data without labels: its programmes, its cell states, and the niches of a tissue."""

from ._model import ProgramModel, ProgramPlan
from ._niches import MAX_NICHES, find_niches
from ._states import States, StateShifts
