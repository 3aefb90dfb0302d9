"""Which pathways changed. docs/ranking.md has the method.

`_replicates` and `_pseudobulk` turn cells into a table with a linear model. `_rotation` asks whether a term's genes
move, `_standing` whether they move more than other genes, and `_shortlist` lists each such finding once.
"""

from ._rank import RankOptions, rank_terms
