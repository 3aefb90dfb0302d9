"""Calls that write into a subset. pytest would turn anndata's own warning into an error."""

import numpy as np
import pandas as pd
import pytest
from helpers import small_ontology, train

import scbinn as sb

SAID = "not into the object that it came from"
WRITERS = {
    "new_attribution": lambda data, model: sb.tl.attribute(data, model, key_added="new"),
    "new_probabilities": lambda data, model: sb.tl.predict(data, model, key_added="new"),
    "new": lambda data, _: sb.pp.pathway_masks(data, small_ontology(), key_added="new"),
    "new_distances": lambda data, _: sb.pp.neighbors(data, n_neighbors=2, key_added="new"),
    "new_neighbors": lambda data, _: sb.pp.spatial_neighbors(data, key_added="new"),
    "binn_setup": lambda data, _: sb.model.BINN.setup_anndata(data, labels_key="zone"),
}


def keys(data):
    return {*data.uns, *data.obsm, *data.obsp}


@pytest.mark.parametrize("key", WRITERS)
def test_a_subset_gets_the_results_and_says_so_once(adata, model, key, caplog):
    del adata.uns["binn_setup"]
    subset = adata[:40]
    for _ in range(2):
        WRITERS[key](subset, model)
    assert key in keys(subset) - keys(adata)
    assert caplog.text.count(SAID) == 1
    assert ("cells=" in caplog.text) == (key == "new_attribution")


def test_a_refusal_leaves_a_view_as_it_is(adata, model, caplog):
    subset = adata[:40]
    with pytest.raises(ValueError, match="target"):
        sb.tl.attribute(subset, model, target="nothing")
    assert subset.is_view
    assert SAID not in caplog.text


def test_a_mudatas_subset_leaves_its_parents_setup_and_masks_alone(mdata, caplog):
    before = dict(mdata.uns["binn_setup"]), keys(mdata)
    sb.model.BINN.setup_mudata(mdata[:80], labels_key="lineage")
    sb.pp.pathway_masks(mdata[:80], small_ontology(), key_added="new")
    assert (mdata.uns["binn_setup"], keys(mdata)) == before
    assert caplog.text.count(SAID) == 2


def test_a_shuffled_subset_of_a_mudata_keeps_its_rows_together(mdata):
    model = train(mdata, max_epochs=2)
    sb.tl.predict(mdata, model)
    rows = np.random.default_rng(0).permutation(80)
    subset = mdata[rows]
    sb.tl.predict(subset, model, key_added="new")
    assert subset.obs_names.equals(mdata.obs_names[rows])
    expected = mdata.obsm["binn_probabilities"].iloc[rows]
    pd.testing.assert_frame_equal(subset.obsm["binn_probabilities"], expected)
    pd.testing.assert_frame_equal(subset.obsm["new_probabilities"], expected, atol=1e-5)
