import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine

from bids_painpredict.preprocessing.anatomy import register_anatomy
from bids_painpredict.preprocessing.normalization import register_bold
from bids_painpredict.preprocessing.volume import UnusableImageError, Volume
from tests.preprocessing import heads

POSE = heads.move((70, -40, 110), (20, -8, 10), (0.88, 0.95, 0.9))
WHOLE_HEAD = heads.grid((44, 50, 44), (5, 5, 5), np.array([0, -18, 10]))


@pytest.mark.parametrize("contrast", ["bold", "flat"])
def test_an_oblique_slab_is_registered_without_a_t1w(contrast):
    shape, affine = heads.slab(POSE)
    tilt = heads.move(degrees=(15, 0, 0), about=apply_affine(POSE, heads.SLAB_CENTRE))
    # The slices are stored first, and from the top down.
    order = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [-1, 0, 0, 23], [0, 0, 0, 1]])
    bold = heads.scan(heads.brain(contrast), POSE, ((24, *shape[:2]), tilt @ affine @ order), 10)
    found = register_bold(bold, None, threads=2)
    assert heads.error_mm(found.from_template, POSE).mean() < 1.5


def ellipsoid():
    points = heads.atlas().points(np.ones(heads.atlas().data.shape, bool))
    inside = np.linalg.norm((points - (0, -18, 12)) / (70, 88, 66), axis=1) < 1
    return Volume(700 * inside.reshape(heads.atlas().data.shape).astype("f4"), heads.atlas().affine)


@pytest.mark.parametrize(
    ("head", "pose"),
    [(ellipsoid, np.eye(4)), (lambda: heads.brain("bold"), heads.move(degrees=(0, 0, 180)))],
    ids=["phantom", "back to front"],
)
def test_what_is_no_upright_brain_is_refused(head, pose):
    with pytest.raises(UnusableImageError, match="registration to the template failed"):
        register_bold(heads.scan(head(), pose, WHOLE_HEAD, 10), None, threads=2)


def test_a_blank_t1w_is_refused():
    with pytest.raises(UnusableImageError, match="blank"):
        register_anatomy(Volume(np.zeros((40, 40, 40), np.float32), np.diag([4, 4, 4, 1])))


def test_a_real_head_is_found_from_any_origin_and_not_by_its_scalp(public_data):
    def load(name):
        image = nib.load(public_data / "raw-scan" / "sub-001" / name)
        return image.get_fdata(), image.affine

    t1w, affine = load("anat/sub-001_T1w.nii.gz")
    elsewhere = heads.move((90, -120, 60), (-20, 8, 10))
    anatomy = register_anatomy(Volume.of_scan(t1w, elsewhere @ affine), threads=2)
    assert anatomy.fit.interior > 0.5
    assert 0.6 < np.linalg.det(anatomy.from_template) < 0.8
    bold, affine = load("func/sub-001_task-rest_bold.nii.gz")
    assert register_bold(Volume.of_scan(bold.mean(-1), affine), anatomy, 2).fit.interior > 0.4
