"""A scan is recognised by its values alone."""

import numpy as np

from tests.participant.builders import AFFINE, LABELS, write, write_atlas, write_image


def test_the_digest_ignores_the_denoising_and_the_atlas_but_not_one_value(study):
    run = study.add()

    def digest(*options):
        assert study.run(*options) == 0
        return run.status["ScanDigest"]

    first = digest()
    write_atlas(study.atlas, np.where(LABELS == 3, 0, LABELS), names="index name / 7 right")
    assert digest("--denoise", "none", "--smoothing-fwhm", "6") == first
    flip = np.array([[-1, 0, 0, len(run.data) - 1], *np.eye(4)[1:]])
    write_image(run.bold, run.data[::-1].astype(np.float64), AFFINE @ flip)
    assert digest() == first
    run.data[0, 0, 0, -1] += 1
    write_image(run.bold, run.data)
    assert digest() != first


def test_the_digest_of_parcels_ignores_their_order(study):
    run, other = study.add_parcels(), study.add_parcels("sub-02_task-pain")
    assert study.run() == 0
    first = run.status["ScanDigest"]
    write(run.series, run.data[["c", "a", "b"]])
    assert study.run("--denoise", "none") == 0
    assert run.status["ScanDigest"] == first != other.status["ScanDigest"]
