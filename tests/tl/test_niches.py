import numpy as np
import pandas as pd
import pytest
from anndata import read_h5ad, read_zarr
from planted import GENES, banded, independent, trained, with_programs
from sklearn.metrics import adjusted_rand_score

import scbinn as sb


@pytest.fixture(scope="module")
def tissue():
    adata = banded([(0.3, 0.6), (0.45, 0.75)])
    sb.tl.find_niches(adata, trained(adata, graph_key="spatial", cell_type_key="type"))
    return adata


def test_the_number_and_the_scale_are_found(tissue):
    assert tissue.obs["niche"].value_counts().index.tolist() == ["0", "1", "2"]
    assert adjusted_rand_score(tissue.obs["band"], tissue.obs["niche"]) > 0.8
    assert tissue.uns["niche_programs"]["hops"] > 2


def test_stripes_of_one_spot_are_not_blurred():
    xy = np.indices((30, 30)).reshape(2, -1).T
    stripes = xy[:, 0] // 2 % 2
    adata = with_programs(np.c_[stripes, -stripes] * 1.5, depth=5)
    adata.obsm["spatial"] = xy
    sb.pp.spatial_neighbors(adata, n_neighbors=4)
    sb.tl.find_niches(adata, trained(adata, graph_key="spatial"), n_niches=2)
    assert adjusted_rand_score(stripes, adata.obs["niche"]) > 0.9


@pytest.mark.parametrize("batch_effect", [0, 0.3])
def test_niches_mean_the_same_in_sections_of_other_mixes_and_their_shares_can_be_compared(batch_effect):
    edges = np.array([(0.6, 0.8), (0.25, 0.45)] * 4) + np.linspace(-0.03, 0.03, 8)[:, None]
    adata = banded(edges, side=20, batch_effect=batch_effect)
    sb.tl.find_niches(adata, trained(adata, graph_key="spatial", batch_key="section"), n_niches=3)
    assert adjusted_rand_score(adata.obs["band"], adata.obs["niche"]) > 0.75

    adata.obs["sick"] = adata.obs["section"].astype(int) % 2 > 0
    sb.model.BINN.setup_anndata(adata, labels_key="sick", sample_key="section", cell_type_key="niche")
    shares = sb.get.findings(sb.tl.rank_pathways(adata)).query("evidence == 'abundance'").set_index("name")
    bands = adata.obs.groupby("niche", observed=True)["band"].median()
    assert shares["direction"].rename(bands.rename("Abundance of {}".format)).to_dict() == {0: "down", 2: "up"}


@pytest.mark.parametrize("seed", range(3))
def test_a_tissue_without_a_pattern_is_one_niche(seed):
    adata = banded([(0.3, 0.6)])
    adata.X = np.random.default_rng(seed).permutation(adata.X)
    sb.tl.find_niches(adata, trained(adata, graph_key="spatial"))
    assert adata.obs["niche"].nunique() == 1
    with pytest.raises(ValueError, match="a single niche"):
        sb.get.niches(adata)


def test_effects_are_differences_in_standard_deviations(tissue):
    table = sb.get.niches(tissue, n_top=None).set_index(["niche", "kind", "name"]).sort_index()
    is_in = tissue.obs["niche"] == "1"
    is_b = tissue.obs["type"] == "B"
    assert table["share"]["1", "cell type", "B"] == pytest.approx(is_b[is_in].mean())
    expected = (is_b[is_in].mean() - is_b[~is_in].mean()) / is_b.std(ddof=0)
    assert table["effect"]["1", "cell type", "B"] == pytest.approx(expected)
    logs = np.log1p(tissue.to_df().div(tissue.X.sum(axis=1), axis=0) * np.median(tissue.X.sum(axis=1)))
    expected = (logs[is_in].mean() - logs[~is_in].mean()) / logs.std()
    np.testing.assert_allclose(table["effect"]["1", "gene"][GENES], expected, atol=0.05)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
def test_renamed_and_stored_niches_are_described_and_drawn(tissue, tmp_path):
    adata = tissue.copy()
    bands = adata.obs.groupby("niche", observed=True)["band"].median()
    adata.obs["niche"] = adata.obs["niche"].map(bands.map("band {:.0f}".format))
    table = sb.get.niches(adata, n_top=1)
    leading = table.set_index(["kind", "niche"])["name"].sort_index()
    assert leading["cell type"].to_dict() == {"band 0": "A", "band 1": "B", "band 2": "C"}
    assert leading["gene"]["band 1"] in GENES[20:32]
    adata.write_h5ad(tmp_path / "tissue.h5ad")
    adata.write_zarr(tmp_path / "tissue.zarr")
    for stored in (read_h5ad(tmp_path / "tissue.h5ad"), read_zarr(tmp_path / "tissue.zarr")):
        pd.testing.assert_frame_equal(sb.get.niches(stored, n_top=1), table)

    ax = sb.pl.niches(adata, n_top=1)
    drawn = pd.DataFrame(
        ax.images[0].get_array(),
        *([label.get_text() for label in labels] for labels in (ax.get_yticklabels(), ax.get_xticklabels())),
    )
    for row in table.query("kind != 'programme'").itertuples():
        assert drawn.loc[row.name, row.niche] == pytest.approx(row.effect)


def test_wrong_calls_leave_the_data_alone(tissue):
    adata = with_programs(independent(40))
    with pytest.raises(ValueError, match="need a spatial graph"):
        sb.tl.find_niches(adata, trained(adata))
    with pytest.raises(KeyError, match="find_niches"):
        sb.get.niches(adata)
    adata = tissue.copy()
    with pytest.raises(ValueError, match="n_niches"):
        sb.tl.find_niches(adata, sb.tl.train(adata), n_niches=0)
    assert adata.obs["niche"].equals(tissue.obs["niche"])


def test_the_report_has_programmes_and_niches_and_escapes_names(tissue, tmp_path):
    adata = tissue.copy()
    adata.obs["type"] = adata.obs["type"].astype(str).replace("A", "<b>A</b>")
    before = adata.copy()
    sb.tl.report(adata, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "2 programmes and 3 niches, in 1,152 rows." in page
    assert "&lt;b&gt;A&lt;/b&gt;" in page
    assert "Left out" not in page
    assert (list(adata.obs), list(adata.obsm), list(adata.uns)) == (
        list(before.obs),
        list(before.obsm),
        list(before.uns),
    )

    noise = with_programs(np.zeros((100, 0)))
    sb.model.BINN.setup_anndata(noise)
    sb.tl.report(noise, tmp_path / "noise.html")
    assert "Nothing was found." in (tmp_path / "noise.html").read_text(encoding="utf-8")


def test_a_later_setup_changes_no_effect_and_other_columns_are_not_taken_for_sections(tmp_path):
    adata = banded([(0.3, 0.6), (0.5, 0.8)], batch_effect=0.3)
    model = trained(adata, graph_key="spatial", batch_key="section")
    with pytest.raises(ValueError, match="a column that the setup names"):
        sb.tl.find_niches(adata, model, key_added="section")
    adata.obs["region"] = np.random.default_rng(0).choice(["a", "b", "c", None], adata.n_obs)
    sb.tl.report(adata, tmp_path / "report.html")
    assert "Left out" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    sb.tl.find_niches(adata, model, n_niches=3)
    table = sb.get.niches(adata)
    sb.model.BINN.setup_anndata(adata, cell_type_key="niche")
    pd.testing.assert_frame_equal(sb.get.niches(adata), table)


def test_what_sets_sections_apart_is_not_called_spatial_and_its_niches_are_warned_of(caplog):
    adata = banded([(1.1, 1.2)] * 3, batch_effect=0.5)
    model = trained(adata, graph_key="spatial")
    assert model.programs["spatial"].abs().max() < 0.1
    sb.tl.find_niches(adata, model, n_niches=3)
    assert "mostly tell whole sections apart" in caplog.text
