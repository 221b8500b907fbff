import numpy as np
from nilearn.signal import clean
from sklearn.decomposition import PCA

from bids_painpredict.preprocessing.tissues import WHITE, TissueSignals, compcor
from bids_painpredict.preprocessing.volume import Volume


def test_compcor_is_the_pca_of_the_high_passed_and_standardised_voxels():
    rng = np.random.default_rng(0)
    signals = 500 + rng.normal(size=(100, 8)).cumsum(axis=0) @ rng.normal(size=(8, 40))
    filtered = clean(signals, t_r=2, detrend=False, filter="cosine", high_pass=1 / 128)
    expected = PCA(5).fit_transform(filtered)
    r = np.corrcoef(compcor(signals, 2).T, expected.T)[:5, 5:]
    np.testing.assert_allclose(np.abs(np.diag(r)), 1, atol=1e-6)


def test_only_pure_voxels_count_and_a_tissue_out_of_view_has_no_column():
    labels = np.zeros((14, 14, 14), np.uint8)
    labels[3:11, 3:11, 3:11] = WHITE
    affine, still = np.diag([3, 3, 3, 1]), np.tile(np.eye(4), (3, 1, 1))
    volumes = [np.where(labels, level, 9000).astype(np.float32) for level in (5, 7, 6)]
    tissues = TissueSignals(Volume(labels, affine), Volume(volumes[0], affine), still)
    assert len(list(tissues.watch(volumes))) == 3
    table = tissues.confounds(2)
    np.testing.assert_allclose(table["white_matter"], [5, 7, 6])
    assert "csf" not in table
