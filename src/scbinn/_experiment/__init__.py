"""An experiment as a linear model over its replicates. docs/ranking.md has the method.

Cells are summed into `Samples`, and a `Comparison` asks something of those. A `LinearModel` answers it with one number
from each *replicate*, such as a donor, however many samples that has.
"""

from ._activity import activities, cell_activities, sample_activities
from ._comparison import OTHER_CLASSES, Comparison, Words
from ._design import Design
from ._expression import Expression
from ._formula import Contrast as FormulaContrast
from ._formula import as_variable, formula_comparison, read_variables
from ._kinds import Kinds
from ._linear_model import LinearModel
from ._odd import PRIOR_DEGREES, odd_replicate
from ._pseudobulk import Sums
from ._samples import Samples
