"""The tables of weights, of ranked regions and of the sufficient set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bids_painpredict.evaluation.estimates import mean_estimate
from bids_painpredict.evaluation.maps.ranking import RegionRanking
from bids_painpredict.evaluation.maps.weights import WeightMaps
from bids_painpredict.evaluation.scores import Scores


def weights_table(
    maps: WeightMaps, scores: Scores, components: Sequence[str | None]
) -> pd.DataFrame:
    assert maps.by_signal is not None
    columns: dict[str, Any] = {"signal": np.repeat(maps.signals, len(components))}
    columns["component"] = list(components) * len(maps.signals)
    # "weight" alone names a candidate's share in the tuning table.
    for index, kind in enumerate(("model_weight", "pattern")):
        columns[kind] = maps.by_signal.mean[index].ravel()
        columns[f"{kind}_t"] = maps.by_signal.t[index].ravel()
        columns[f"{kind}_stable"] = maps.by_signal.stable[index].ravel()
    return pd.DataFrame(scores.identity | columns)


def kernel_weights_table(scores: Scores) -> pd.DataFrame:
    """Empty unless the machine weighs a kernel per region."""
    tunings = [result.tuning for result in scores.validation.results]
    folds = [tuning.kernel_weights for tuning in tunings if tuning and tuning.kernel_weights]
    if not folds:
        return pd.DataFrame()
    names = scores.statistic.study.atlas.regions
    weights = pd.DataFrame(folds).reindex(columns=range(len(names))).fillna(0.0)
    columns = {"kernel_weight": weights.mean(), "selected_share": (weights > 0).mean()}
    table = pd.DataFrame(scores.identity | {"region": names} | columns)
    return table.sort_values("kernel_weight", ascending=False, kind="stable")


def ranking_table(ranking: RegionRanking) -> pd.DataFrame:
    scores = ranking.sufficient
    ratio = scores.variance_ratio
    _, low, high = np.transpose([mean_estimate(each, ratio) for each in ranking.loss_increases.T])
    counts = np.bincount(np.concatenate(ranking.sets), minlength=len(ranking.regions))
    columns = {
        "features": scores.identity["features"],
        "region": np.array(scores.statistic.study.atlas.regions)[ranking.regions],
        "loss_increase": ranking.loss_increases.mean(axis=0),
        "loss_increase_ci_low": low,
        "loss_increase_ci_high": high,
        "score_alone": ranking.alone.scores,
        "score_alone_p": ranking.alone.p_values,
        "selected_share": counts / len(ranking.sets),
    }
    table = pd.DataFrame(columns).sort_values("loss_increase", ascending=False, kind="stable")
    table.insert(1, "rank", np.arange(1, len(table) + 1))
    return table


def sufficient_table(ranking: RegionRanking, full: Scores) -> pd.DataFrame:
    scores, name = ranking.sufficient, full.statistic.name
    row = scores.identity | {"n_regions": np.mean([len(each) for each in ranking.sets])}
    row |= scores.estimate(name).columns(name)
    row |= zip(("difference", "ci_low", "ci_high"), scores.difference_from(full, name), strict=True)
    return pd.DataFrame([row | {"p_value": scores.test.p_value if scores.test else None}])
