"""Which pathways and genes changed. docs/ranking.md has the method.

`_study` turns a question into comparisons, and fits each in each `Group` of cells. `_rotation` asks whether a term's
genes move, `_standing` whether they move more than other genes, and `_shortlist` lists each such finding once.
"""

from ._genes import rank_features
from ._members import Members
from ._question import Question
from ._rank import RankOptions, rank_terms
from ._standing import Standing
from ._study import Study
