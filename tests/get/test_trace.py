import pandas as pd
import pytest

from scbinn.get._trace import through


def followed(term, g1, g2, to_p, to_q):
    """Two genes feed one unit, which feeds the pathways p and q."""
    rows = [(0, "g1", "u", g1), (0, "g2", "u", g2), (1, "u", "p", to_p), (1, "u", "q", to_q)]
    rows += [(2, "p", "out", to_p), (2, "q", "out", to_q)]
    edges = through(pd.DataFrame(rows, columns=["level", "source", "target", "flow"]), term)
    return dict(zip(edges["source"] + ">" + edges["target"], edges["flow"], strict=True))


def test_a_shared_unit_is_split_in_proportion():
    assert followed("p", 6, 2, 1, 7) == pytest.approx({"g1>u": 0.75, "g2>u": 0.25, "u>p": 1, "p>out": 1})


def test_a_terms_own_edges_keep_their_flows():
    expected = {"g1>u": 6, "g2>u": -2, "u>p": 5, "u>q": -1, "p>out": 5, "q>out": -1}
    assert followed("u", 6, -2, 5, -1) == pytest.approx(expected)


def test_flows_that_cancel_stay_bounded_and_add_up_over_pathways():
    p, q = (followed(term, 3, -3, 1, -1) for term in "pq")
    assert (p["g1>u"], p["g2>u"]) == pytest.approx((2, -1))
    assert (p["g1>u"] + q["g1>u"], p["g2>u"] + q["g2>u"]) == pytest.approx((3, -3))
