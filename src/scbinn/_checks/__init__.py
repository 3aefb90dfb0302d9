"""The guards against data that would give a wrong result. Each raises a `Refusal` or logs a warning."""

from ._confounders import check_labels_share_batches, labelled_only
from ._donors import determines, with_donors_together
from ._leaks import replicate_unit
from ._new_data import check_new_data, check_panel, report_gaps
from ._rows import doubt_about_rows, find_coordinates, sign_of_cells
from ._setup import check_graph, checked_setup
from ._zeros import check_joins, without_unmeasured
