"""Simulated heads are too clean to show these faults."""

import numpy as np
import pytest
from nibabel.affines import apply_affine

from bids_painpredict.preprocessing.normalization import register_anatomy, register_bold
from bids_painpredict.preprocessing.tissues import CSF, GREY, WHITE
from bids_painpredict.preprocessing.volume import Volume
from tests.preprocessing import heads, real_heads

pytestmark = pytest.mark.studies
POINTS = real_heads.atlas_points()


@pytest.fixture(scope="module")
def unaltered(public_data):
    t1w, bold = real_heads.raw_scan(public_data)
    return register_bold(bold, register_anatomy(t1w))


@pytest.fixture(scope="module")
def labelled(public_data):
    path = public_data / "labelled-heads" / "1122_T1w.nii.gz"
    return path, register_anatomy(real_heads.load(path))


def test_a_real_head_is_found_and_not_by_its_scalp(unaltered):
    assert unaltered.anatomy.fit.interior > 0.5
    assert 0.6 < np.linalg.det(unaltered.anatomy.from_template) < 0.8
    assert unaltered.fit.interior > 0.5
    assert not unaltered.doubts


def test_origin_shading_dropout_and_an_mp2rage_background_leave_the_regions(unaltered, public_data):
    t1w, bold = real_heads.raw_scan(public_data)
    t1w = real_heads.as_mp2rage(real_heads.shaded(t1w, 2, 1.8))
    t1w = Volume(t1w.data, heads.move((90, -120, 60), (-20, 8, 10)) @ t1w.affine)
    bold = real_heads.with_dropout(bold, unaltered.place(real_heads.SINUSES), 0.05)
    found = register_bold(real_heads.shaded(bold, 1, 1.8), register_anatomy(t1w))
    errors = np.linalg.norm(found.place(POINTS) - unaltered.place(POINTS), axis=1)
    assert np.percentile(errors, 99) < 2
    assert not found.doubts


def test_the_warp_puts_regions_in_their_structures_as_ants_does(labelled):
    path, anatomy = labelled
    warped = apply_affine(anatomy.from_template, anatomy.warp(POINTS))
    assert real_heads.share_in_own_structure(path, warped) > 0.612  # ANTs has 0.59 for this head


def test_the_tissues_agree_with_the_manual_labels(labelled):
    path, anatomy = labelled
    labels = real_heads.load(path.with_name("1122_dseg.nii.gz"))
    insulae_and_caudates = labels.points(np.isin(labels.data, [3, 4, 15, 16]))
    assert np.mean(anatomy.tissues.at(insulae_and_caudates, order=0) == GREY) > 0.7
    for tissue in (WHITE, CSF):
        sources = anatomy.noise_sources.points(anatomy.noise_sources.data == tissue)
        assert len(sources) > 500
        assert np.mean(labels.at(sources, order=0) > 0) < 0.03


def test_another_persons_t1w_is_doubtful(unaltered, labelled):
    (doubt,) = register_bold(unaltered.reference, labelled[1]).doubts
    assert "may be another person's" in doubt
