import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import scbinn as sb; sb.pp, sb.get, sb.pl, sb.io, sb.datasets, sb.Encoder, sb.Ontology", {"torch", "scvi"}),
        ("import scbinn.nn", {"anndata", "pandas", "scvi", "lightning", "torch_geometric"}),
    ],
)
def test_light_parts_import_nothing_heavy(statement, absent):
    code = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not absent & set(loaded)
