"""A group analysis as a skilled user would script it with NumPy, SciPy and scikit-learn.

It has our samples, folds, widths and baselines. It keeps what no fold changes, trains all inner
folds in one product, and takes Nystrom features where we do. It leaves out whitening, anchors,
intervals and the scores on training data, which only makes it quicker.
"""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.stats import zscore
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression
from sklearn.metrics import euclidean_distances

from benchmarks.common import timed
from bids_painpredict.designs.registry import design_of
from bids_painpredict.evaluation.folds import make_folds
from bids_painpredict.machines import landmarks
from bids_painpredict.machines.filters import nu_iterates, spaced_counts
from bids_painpredict.machines.kernels import SIGMA_FACTORS
from bids_painpredict.models.training import MOST_INNER_FOLDS, independent_units
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import groups_of

ITERATIONS, DRAWS = 200, 1000
COUNTS = np.array(spaced_counts(ITERATIONS))


def nu_path(residual, like):
    iterates = nu_iterates(residual, np.zeros_like(like), 1.0, ITERATIONS)
    return np.array(list(iterates))[COUNTS - 1]


def on_rows(kernel, across, y, trains):
    """Predictions (counts, folds, rows) for the training rows, and (counts, rows) for new ones."""
    shares = (trains / trains.sum(axis=1, keepdims=True)).astype(np.float32)
    path = nu_path(lambda c: shares * (y - c @ kernel), shares)
    return (path.reshape(-1, len(y)) @ kernel).reshape(path.shape), path[:, -1] @ across.T


def on_features(x, new, y, trains):
    parts = np.array([x[~train].T @ x[~train] for train in trains])
    sizes = trains.sum(axis=1, dtype=np.float32)
    grams = (parts.sum(axis=0) - parts) / sizes[:, None, None]
    crosses = (trains * y) @ x / sizes[:, None]
    path = nu_path(lambda w: crosses - np.matvec(grams, w), crosses)
    return (path.reshape(-1, x.shape[1]) @ x.T).reshape(len(path), -1, len(x)), path[:, -1] @ new.T


class Script:
    def __init__(self, study, features="clusters", analysis=None, targets=None, hurry=False):
        self.study, self.features, self.analysis = study, features, analysis or Analysis()
        self.design, self.hurry = design_of(study), hurry
        self.runs = groups_of(study.run_of_row)
        targets = study.ratings if targets is None else targets
        # The lag leaves a volume of each run unrated.
        self.y = centre_within(pd.Series(targets).bfill().ffill().to_numpy(np.float32), self.runs)
        self.window = self.design.window(study, np.arange(len(self.y)), self.analysis)
        self.folds = make_folds(study, self.analysis)
        self.kept = {}

    def seconds(self, each_fold, folds=None):
        """Of all folds. With `folds`, only so many are run after what they share is in place."""
        once = timed(self.prepare)[0]
        some = self.folds[:folds]
        return once + timed(lambda: list(map(each_fold, some)))[0] * len(self.folds) / len(some)

    def prepare(self):
        return self.maps if self.features == "clusters" else self.fixed(self.features)

    def samples(self, signals_of, kind="means"):
        sampling = self.design.sampling(self.window, kind)
        parts = [self.design.samples(signals_of(run), run, sampling) for run in self.study.runs]
        return np.vstack(parts, dtype=np.float32)

    @cached_property
    def maps(self):
        """Each run's correlation of every voxel with its ratings."""
        maps = {}
        for run, rows in zip(self.study.runs, self.runs, strict=True):
            sampler, voxels = self.design.sampler(run, self.window), run.voxels()
            x = voxels[:, sampler] if sampler.ndim == 1 else voxels @ sampler.T
            x, y = x - x.mean(axis=1, keepdims=True), self.y[rows]
            maps[run] = x @ y / (np.linalg.norm(x, axis=1) * np.linalg.norm(y) + 1e-30)
        return maps

    def clusters(self, statistic, threshold):
        """Weights (clusters, voxels) that average each region's large clusters of each sign."""
        atlas = self.study.atlas
        volume, least = atlas.to_volume(statistic), Signals.min_cluster_mm3 / atlas.grid.voxel_mm3
        owners = np.zeros(volume.shape, int)
        for region, box in enumerate(ndimage.find_objects(atlas.labels)):
            for side, sign in enumerate((1, -1) if box else ()):
                passed = (sign * volume[box] >= threshold) & (atlas.labels[box] == region + 1)
                parts, _ = ndimage.label(passed)
                large = passed & (np.bincount(parts.ravel()) >= least)[parts]
                owners[box][large] = 2 * region + side + 1
        owners = owners[atlas.labels > 0]
        members = owners == np.arange(1, 2 * len(atlas.regions) + 1)[:, None]
        return (members / np.maximum(members.sum(axis=1, keepdims=True), 1)).astype(np.float32)

    def connectivity(self):
        upper, rows = np.triu_indices(len(self.study.atlas.regions), 1), []
        for run in self.study.runs:
            for weights in self.design.stretches(run, self.window):
                covariance = np.cov(run.regions[weights > 0].T, aweights=weights[weights > 0])
                spread = np.sqrt(covariance.diagonal())
                r = (covariance / spread / spread[:, None])[upper].astype(np.float32)
                rows.append(np.arctanh(r.clip(-0.999, 0.999)))
        return np.array(rows)

    def fixed(self, name):
        """Features that no fold changes and, if they are many, their inner products."""

        def own_clusters(run):
            return (self.clusters(self.maps[run], Signals.min_correlation) @ run.voxels()).T

        makers = {
            "regions": lambda: self.samples(lambda run: run.regions),
            "voxels": lambda: self.samples(lambda run: run.voxels().T, "voxels"),
            "nuisance": lambda: self.samples(lambda run: run.confounds.to_numpy(), "nuisance"),
            "own-clusters": lambda: self.samples(own_clusters),
            "connectivity": self.connectivity,
        }
        if name not in self.kept:
            x = centre_within(makers[name](), self.runs)
            self.kept[name] = x, x @ x.T if x.shape[1] >= landmarks.WIDE else None
        return self.kept[name]

    def selected(self, train):
        runs = [self.study.runs[index] for index in np.unique(self.study.run_of_row[train])]
        z = np.arctanh([self.maps[run].clip(-0.999, 0.999) for run in runs])
        error = z.std(axis=0, ddof=1) / np.sqrt(len(z)) if len(z) > 1 else z.std()
        t = z.mean(axis=0) / (error + 1e-6)
        means = self.clusters(t, 2.0)
        means = means if means.any() else self.clusters(t, 0.0)
        means = means[means.any(axis=1)]
        return centre_within(self.samples(lambda run: (means @ run.voxels()).T), self.runs), None

    def inner_folds(self, train):
        units = independent_units(self.study, train)
        units = units if units.any() else np.arange(len(train)) * 3 // len(train)
        return units if self.analysis.exact else units % MOST_INNER_FOLDS

    def predict(self, train, test, features=None, hurry=None):
        """The nu-method, tuned on the inner folds."""
        name, hurry = features or self.features, self.hurry if hurry is None else hurry
        x, gram = self.selected(train) if name == "clusters" else self.fixed(name)
        inner, y = self.inner_folds(train), self.y[train]
        trains = inner != np.arange(inner.max() + 2)[:, None]
        best = np.inf, None
        for found, new in self.candidates(x, gram, train, test, y, trains, hurry):
            losses = np.square(found[:, inner, np.arange(len(y))] - y).sum(axis=1)
            best = min(best, (losses.min(), new[losses.argmin()]), key=lambda each: each[0])
        return best[1]

    def candidates(self, x, gram, train, test, y, trains, hurry):
        kernel, both = self.analysis.kernel, np.append(train, test)
        if gram is None:
            own, new = x[train], x[test]
            usual = 2 * own.var(axis=0).sum()
            count = 2 * x.shape[1] + (landmarks.HURRIED_SPARE if hurry else landmarks.SPARE)
            many = len(y) > (3 * count if hurry else landmarks.MOST_ROWS_UNAPPROXIMATED)
            if kernel == "linear":
                scale = np.linalg.norm(own, axis=1).max()
                yield on_features(own / scale, new / scale, y, trains)
                return
            if many and kernel == "gaussian" and not self.analysis.exact:
                for factor in SIGMA_FACTORS:
                    gamma = 0.5 / factor**2 / usual
                    # In float32, its whitening of a wide kernel makes the iterations diverge.
                    mapping = Nystroem(gamma=gamma, n_components=count, random_state=0)
                    mapped = mapping.fit(own.astype(float)).transform(x[both]).astype(np.float32)
                    yield on_features(mapped[: len(y)], mapped[len(y) :], y, trains)
                return
            products, distances = x[both] @ own.T, euclidean_distances(x[both], own, squared=True)
        else:
            products, squares = gram[np.ix_(both, train)], gram.diagonal()
            distances = squares[both, None] + squares[train] - 2 * products
            usual = distances[: len(y)].mean()
        for factor in SIGMA_FACTORS:
            if kernel == "gaussian":
                matrix = np.exp(np.maximum(distances / (-2 * factor**2 * usual), -30))
            else:
                matrix = np.square(1 + products / (factor**2 * usual))
                matrix /= matrix[: len(y)].max()
            yield on_rows(matrix[: len(y)], matrix[len(y) :], y, trains)

    def model(self, fold):
        return self.predict(fold.train, fold.test)

    def with_baselines(self, fold):
        """The model, the nuisance signals, the clock, and the clock with the brain added."""
        train, test, y = fold.train, fold.test, self.y
        times = np.concatenate([np.arange(len(rows)) for rows in self.runs])
        counts = np.bincount(times[train], minlength=times.max() + 1)
        clock = (np.bincount(times[train], y[train], len(counts)) / np.maximum(counts, 1))[times]
        values, parts = np.zeros(len(y)), self.inner_folds(train) % 3
        values[test] = self.model(fold)
        has_confounds = len(self.study.runs[0].confounds.columns)
        nuisance = self.predict(train, test, "nuisance") if has_confounds else np.zeros(len(test))
        if self.features != "own-clusters":
            for part in np.unique(parts):
                inner = train[parts == part]
                values[inner] = self.predict(train[parts != part], inner, hurry=True)
        both = np.column_stack([clock, values])
        joined = LinearRegression().fit(both[train], y[train]).predict(both[test])
        return np.column_stack([values[test], nuisance, clock[test], joined])

    def whole(self):
        """Those four rows, each with its scores and its test, and the model of everyone."""
        found, everyone = np.zeros((len(self.y), 4)), np.arange(len(self.y))
        for fold in self.folds:
            found[fold.test] = self.with_baselines(fold)
        self.predict(everyone, everyone[:1])
        rng, scores = np.random.default_rng(0), []
        for rows in self.runs:
            shifts = np.append(0, rng.integers(len(rows), size=DRAWS))[:, None]
            shifted = self.y[rows][(np.arange(len(rows)) + shifts) % len(rows)]
            scores.append(np.nan_to_num(zscore(shifted, axis=1) @ zscore(found[rows]) / len(rows)))
        means = np.mean(scores, axis=0)
        table = self.study.samples.join(pd.DataFrame(found)).melt(list(self.study.samples))
        return means[0], (means >= means[0]).mean(axis=0), table.to_csv(sep="\t")
