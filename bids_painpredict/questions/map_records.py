"""The records of the maps' tables and sidecars."""

from typing import Annotated

from bids_painpredict.outputs.glossary import (
    ABOUT_P,
    NAN,
    Features,
    MeanDifference,
    ModelRow,
    TableRow,
    about,
)
from bids_painpredict.outputs.results import MapSidecar

NO_LOCAL_INFERENCE = (
    "Weights allow no local inference: a large weight may only cancel noise, and a signal that "
    "others repeat may get none. The activation pattern shows what varies with the prediction."
)

Region = Annotated[str, about("A region of the atlas.")]
SelectedShare = Annotated[float, about("The share of folds that chose the region.")]
Stable = Annotated[bool, about("True if the model beats its nulls and the t passes a 5% FDR.")]


class WeightRow(ModelRow, frozen=True):
    """Each signal's weight and activation pattern, averaged over the folds. Weights allow no local
    inference: a large one may only cancel noise."""

    table = "weights"
    signal: Annotated[str, about("A region, a cluster, a pair of regions or a measure.")]
    component: Annotated[
        str, about("The class, or the summary of a run, where a signal has several values.")
    ] = ""
    model_weight: Annotated[float, about("The model's mean slope on the signal.")] = NAN
    model_weight_t: Annotated[
        float, about("The weight divided by its standard error over people.")
    ] = NAN
    model_weight_stable: Stable = False
    pattern: Annotated[
        float, about("Haufe's activation pattern: the signal's slope on the prediction.")
    ] = NAN
    pattern_t: Annotated[float, about("The pattern divided by its standard error over people.")] = (
        NAN
    )
    pattern_stable: Stable = False


class KernelWeightRow(ModelRow, frozen=True):
    """Each region's share in multiple kernel learning. It allows no inference."""

    table = "kernelweights"
    region: Region
    kernel_weight: Annotated[float, about("The mean over the folds of weights that sum to one.")]
    selected_share: SelectedShare


class RankingRow(TableRow, frozen=True):
    """Regions by the rise in held-out loss when a ridge model is refitted without each."""

    table = "ranking"
    features: Features
    rank: Annotated[int, about("1 for the region whose removal costs most.")]
    region: Region
    loss_increase: Annotated[
        float, about("The rise in held-out squared error, as a share of the target's variance.")
    ] = NAN
    loss_increase_ci_low: float = NAN
    loss_increase_ci_high: float = NAN
    score_alone: Annotated[
        float, about("The held-out r, or balanced accuracy, of this region by itself.")
    ] = NAN
    score_alone_p: Annotated[
        float, about("Its p-value, corrected over the regions, and the largest over the nulls.")
    ] = NAN
    selected_share: SelectedShare = NAN


class SufficientRow(ModelRow, frozen=True):
    """The held-out score on a small set of regions, chosen inside each fold, and its paired
    difference from the score on all regions."""

    table = "sufficient"
    n_regions: Annotated[float, about("The mean size of the folds' sets.")]
    difference: MeanDifference = NAN
    ci_low: float = NAN
    ci_high: float = NAN
    p_value: Annotated[float, ABOUT_P] = NAN


class SelectionSidecar(MapSidecar, frozen=True):
    folds: int


class WeightSidecar(MapSidecar, frozen=True):
    features: str
    machine: str
    note: str


class TestSidecar(MapSidecar, frozen=True):
    """Of a map with a family-wise test. That of its p-values has only the first three fields."""

    alpha: float
    nulls: tuple[str, ...]
    significant_voxels: int
    statistic: str = ""
    threshold: float | None = None  # null in the file, if no value could pass
    radius: float = 0  # of a searchlight


class TSidecar(MapSidecar, frozen=True):
    degrees_of_freedom: int
    bonferroni_threshold: float | None
    false_discovery_threshold: float | None
    alpha: float
