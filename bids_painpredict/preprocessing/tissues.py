"""Grey matter, white matter and CSF, and where their signal is taken for noise."""

from functools import cache

import numpy as np
from scipy import ndimage

from bids_painpredict.preprocessing.fit import Target
from bids_painpredict.preprocessing.shading import SHADING_MM, local_mean
from bids_painpredict.preprocessing.template import bundled, template
from bids_painpredict.preprocessing.volume import Volume
from bids_painpredict.study import Array

GREY, WHITE, CSF = 1, 2, 3  # as in BIDS
TISSUE_NAMES = {GREY: "Gray Matter", WHITE: "White Matter", CSF: "Cerebrospinal Fluid"}
DARK_TO_BRIGHT = np.array([CSF, GREY, WHITE], np.uint8)
SHADING_ROUNDS, MIXTURE_ROUNDS = 3, 30
SURELY_WHITE = 0.2  # the brightest share of any brain
# In the template: a box around the lateral ventricles, and the top of the brainstem.
VENTRICLES_MM = ((-32, -56, 8), (32, 30, 32))
LOWEST_WHITE_MM = 10
VENTRICLE_DEPTH_MM = 24


def segment(brain: Target) -> Array:
    """A T1w brain's tissues, by its brightness relative to nearby white matter."""
    image, inside = brain.image, brain.depth_mm > 0
    relative = image.data
    for _ in range(SHADING_ROUNDS):
        bright = inside & (relative >= np.quantile(relative[inside], 1 - SURELY_WHITE))
        white = Volume(bright, image.affine).thinned(4.0).data
        level = local_mean(image.thinned(4.0), white, SHADING_MM)
        relative = image.data / level.stretched_to(image)
    labels = np.zeros(inside.shape, np.uint8)
    labels[inside] = DARK_TO_BRIGHT[np.digitize(relative[inside], tissue_borders(relative[inside]))]
    return labels


def tissue_borders(values: Array) -> Array:
    """The values half-way between the means of a mixture of three Gaussians."""
    # Vessels and fat are brighter than any tissue, and must not claim a class.
    sample = np.quantile(values, np.linspace(0.02, 0.99, 500))[:, None]
    means = np.quantile(values, [0.05, 0.4, 0.85])
    variances, shares = np.full(3, 0.01), np.array([0.15, 0.5, 0.35])
    for _ in range(MIXTURE_ROUNDS):
        density = shares / np.sqrt(variances) * np.exp(-((sample - means) ** 2) / (2 * variances))
        membership = (density + 1e-30) / (density + 1e-30).sum(axis=1, keepdims=True)
        shares = membership.mean(axis=0)
        means = np.mean(membership * sample, axis=0) / shares
        variances = np.mean(membership * (sample - means) ** 2, axis=0) / shares + 1e-4
    means.sort()
    return np.asarray((means[:-1] + means[1:]) / 2)


@cache
def noise_zones() -> Volume:
    """Where in the template white matter and CSF lie away from what responds to pain.

    A T1w alone cannot tell: much of the thalamus and pallidum is as bright as white matter, and
    the CSF of a sulcus holds the veins of its cortex.
    """
    brain, image = template(), template().image
    tissues = segment(brain)
    places = image.points(np.ones(tissues.shape, bool)).reshape(*tissues.shape, 3)
    labelled = Volume.of_scan(bundled("atlas-Pain40_dseg").data > 0, bundled("T1w").affine)
    regions = labelled.on_grid_of(image, np.eye(4)).data > 0.5
    low, high = VENTRICLES_MM
    central = ((places >= low) & (places <= high)).all(axis=-1)
    ventricles = central & (tissues == CSF) & (brain.depth_mm > VENTRICLE_DEPTH_MM)
    zones = np.zeros(tissues.shape, np.uint8)
    white = (tissues == WHITE) & (places[..., 2] > LOWEST_WHITE_MM)
    zones[white & ~ndimage.binary_dilation(regions)] = WHITE
    zones[ndimage.binary_opening(ventricles)] = CSF
    return Volume(zones, image.affine)
