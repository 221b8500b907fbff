"""A group analysis as a skilled user would script it with NumPy, SciPy and scikit-learn.

It has our samples, folds, models, baselines and tests. It keeps what no fold changes, trains all
inner folds in one product, and takes Nystrom features where we do. Where the features allow it, one
eigendecomposition serves all permutations. It has no anchors, no scores on training data and no
output files, which only makes it quicker.
"""

import re
from functools import cache, cached_property, partial
from itertools import combinations, islice, product

import numpy as np
import pandas as pd
from scipy import ndimage, stats
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression

from benchmarks.common import timed
from bids_painpredict import Recipe
from bids_painpredict.designs.catalogue import design_of
from bids_painpredict.evaluation.folds import make_folds
from bids_painpredict.evaluation.nulls import PERMUTATIONS, permutations
from bids_painpredict.evaluation.statistic import Statistic
from bids_painpredict.machines import kernels
from bids_painpredict.machines.filters import nu_iterates, spaced_counts
from bids_painpredict.models.features.multiscale import MAX_RESPONSIVE, prior_gains
from bids_painpredict.models.training import MAX_INNER_FOLDS, independent_units
from bids_painpredict.parallel import limited_threads, usable_cpus
from bids_painpredict.settings import Analysis, Signals
from bids_painpredict.signals.scaling import centre_within
from bids_painpredict.study import groups_of

ITERATIONS = 200
COUNTS = np.array(spaced_counts(ITERATIONS))
TIMED = 3  # the time of many like fits is worked out from this many


def seconds_for_all(work, items):
    return timed(lambda: list(map(work, items[:TIMED])))[0] * max(len(items) / TIMED, 1)


def nu_path(residual, like):
    iterates = nu_iterates(residual, np.zeros_like(like), 1.0, ITERATIONS)
    return np.array(list(iterates))[COUNTS - 1]


# Each of the next three gives predictions (counts, rows, columns) of y (rows, columns): for the
# training rows from the inner folds, and for the new rows.
def on_rows(kernel, across, y, inner):
    trains = inner != np.arange(inner.max() + 2)[:, None]
    shares = (trains / trains.sum(axis=1, keepdims=True)).astype(np.float32)
    path = nu_path(lambda c: shares * (y.T - c @ kernel), shares)
    found = np.empty((len(path), len(y)), np.float32)
    for fold, rows in enumerate(groups_of(inner)):
        found[:, rows] = path[:, fold] @ kernel[rows].T
    return found[..., None], (path[:, -1] @ across.T)[..., None]


def on_features(x, new, y, inner):
    trains = inner != np.arange(inner.max() + 2)[:, None]
    parts = np.array([x[~train].T @ x[~train] for train in trains])
    sizes = trains.sum(axis=1, dtype=np.float32)
    grams = (parts.sum(axis=0) - parts) / sizes[:, None, None]
    crosses = (trains * y.T) @ x / sizes[:, None]
    path = nu_path(lambda w: crosses - np.matvec(grams, w), crosses)
    found = np.empty((len(path), len(y)), np.float32)
    for fold, rows in enumerate(groups_of(inner)):
        found[:, rows] = path[:, fold] @ x[rows].T
    return found[..., None], (path[:, -1] @ new.T)[..., None]


def for_many_columns(own, new, y, inner, is_kernel):
    """On a coarser grid, from the eigenvectors of each inner fold."""
    parts = []
    for held_out in [*groups_of(inner), None]:
        train = np.arange(len(y)) if held_out is None else np.delete(np.arange(len(y)), held_out)
        x, test = own[train], new if held_out is None else own[held_out]
        theta, axes = np.linalg.eigh(x[:, train] if is_kernel else x.T @ x)
        test, targets = (test[:, train], y[train]) if is_kernel else (test, x.T @ y[train])
        parts.append((theta / len(train), test @ axes, axes.T @ targets / len(train)))
    thetas = np.concatenate([theta for theta, _, _ in parts])
    gains = nu_path(lambda p: 1 - thetas * p, thetas)[::3, None]
    gains = np.split(gains, np.cumsum([len(theta) for theta, _, _ in parts]), axis=2)
    *found, final = [
        (test * gain) @ loadings for (_, test, loadings), gain in zip(parts, gains, strict=False)
    ]
    return np.concatenate(found, axis=1)[:, np.argsort(np.concatenate(groups_of(inner)))], final


def tuned(paths, y):
    """Each column's inner and new predictions, at its best kernel and count."""
    found, new = (np.concatenate(each) for each in zip(*paths, strict=True))
    errors = np.einsum("crk,crk->ck", found, found) - 2 * np.einsum("crk,rk->ck", found, y)
    return [np.take_along_axis(f, errors.argmin(axis=0)[None, None], 0)[0] for f in (found, new)]


def best_subset(members, y):
    """The mean of those scales whose inner predictions together follow each column best."""
    found, new = (np.stack(each, axis=-1) for each in zip(*members, strict=True))
    subsets = np.array(list(product((0, 1), repeat=len(members)))[1:], np.float32)
    subsets /= subsets.sum(axis=1, keepdims=True)
    means = found @ subsets.T
    r = np.einsum("rks,rk->ks", means, y) / (np.linalg.norm(means, axis=0) + 1e-30)
    return [np.vecdot(values, subsets[r.argmax(axis=1)]) for values in (found, new)]


class Script:
    def __init__(self, study, **options):
        self.study, self.design = study, design_of(study)
        self.analysis = Analysis(**{key: options[key] for key in options.keys() - {"features"}})
        self.runs, self.folds = groups_of(study.run_of_row), make_folds(study, self.analysis)
        self.y = self.centred(study.ratings[:, None])
        self.window = self.design.window(study, np.arange(len(self.y)), self.analysis)
        self.fixed, self.products = cache(self.fixed), cache(self.products)

    def centred(self, targets):
        """The lag leaves a volume of each run unrated."""
        return centre_within(pd.DataFrame(targets).bfill().ffill().to_numpy(np.float32), self.runs)

    def samples(self, runs, signals_of, kind="means"):
        sampling = self.design.sampling(self.window, kind)
        parts = [self.design.samples(signals_of(run), run, sampling) for run in runs]
        return np.vstack(parts, dtype=np.float32)

    def runs_of(self, rows):
        return [self.study.runs[index] for index in np.unique(self.study.run_of_row[rows])]

    @cached_property
    def maps(self):
        """Each run's correlation of every voxel with its ratings."""
        maps = {}
        for run, rows in zip(self.study.runs, self.runs, strict=True):
            sampler, voxels = self.design.sampler(run, self.window), run.voxels()
            x = voxels[:, sampler] if sampler.ndim == 1 else voxels @ sampler.T
            x, y = x - x.mean(axis=1, keepdims=True), self.y[rows, 0]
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
        members = owners == np.unique(owners[owners > 0])[:, None]
        return (members / members.sum(axis=1, keepdims=True)).astype(np.float32)

    def selected(self, train, rows):
        """The means in `rows` of the clusters that the training runs select."""
        z = np.arctanh([self.maps[run].clip(-0.999, 0.999) for run in self.runs_of(train)])
        error = z.std(axis=0, ddof=1) / np.sqrt(len(z)) if len(z) > 1 else z.std()
        t = z.mean(axis=0) / (error + 1e-6)
        means = self.clusters(t, 2.0)
        means = means if means.any() else self.clusters(t, 0.0)
        whole = np.flatnonzero(np.isin(self.study.run_of_row, self.study.run_of_row[rows]))
        x = self.samples(self.runs_of(rows), lambda run: (means @ run.voxels()).T)
        return x[np.searchsorted(whole, rows)]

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
        """Features that no fold changes."""
        atlas, runs = self.study.atlas, self.study.runs
        if name == "prior":
            gains = prior_gains(None, self.study, atlas, atlas.voxel_regions >= 0)
            return self.fixed("voxels")[:, gains > 0] * gains[gains > 0]
        if name == "voxels":
            return self.samples(runs, lambda run: run.voxels().T, "voxels")
        if name == "nuisance":
            return self.samples(runs, lambda run: run.confounds.to_numpy(), "nuisance")
        if name == "connectivity":
            return self.connectivity()
        return self.samples(runs, lambda run: run.regions)

    def products(self, name, person):
        """The rows of everyone, or of one person, and the inner products of their features."""
        rows = np.flatnonzero((self.study.person_of_row == person) | (person is None))
        x = centre_within(self.fixed(name)[rows], groups_of(self.study.run_of_row[rows]))
        return rows, x @ x.T

    def features(self, name, train, rows):
        """Of `rows`, which start with `train`, after the steps that are learnt from those."""
        is_voxels = name in ("voxels", "prior", "responsive")
        if name == "responsive":
            x = self.fixed("voxels")[rows]
            variances = x[: len(train)].var(axis=0)
            sizes = x[: len(train)].mean(axis=0) ** 2 / (variances + np.median(variances))
            x = x[:, np.argsort(-sizes)[:MAX_RESPONSIVE]]
        else:
            x = self.selected(train, rows) if name == "clusters" else self.fixed(name)[rows]
        mean, x = (
            x[: len(train)].mean(axis=0),
            centre_within(x, groups_of(self.study.run_of_row[rows])),
        )
        if not self.design.steps or name in ("voxels", "prior", "nuisance"):
            return x
        own = x[: len(train)]
        if is_voxels:
            gains = (own.var(axis=0) + np.median(own.var(axis=0))) ** -0.5
            x, mean = x * gains, mean * gains
        else:
            variances, axes = np.linalg.eigh(own.T @ own)
            whitening = axes / np.sqrt(variances / variances.mean() + 1) @ axes.T
            x, mean = x @ whitening, mean @ whitening
        return x * np.hypot(mean, 2 * x[: len(train)].std(axis=0) / len(train) ** 0.5) ** 0.5

    def inner_folds(self, train):
        units = independent_units(self.study, train)
        return units % MAX_INNER_FOLDS if units.any() else np.arange(len(train)) * 3 // len(train)

    def paths(self, name, kernel, train, test, y, approximate):
        """Each kernel's predictions along the nu-method's path."""
        rows, count, inner = np.append(train, test), len(train), self.inner_folds(train)

        def solve(matrix, is_kernel):
            if y.shape[1] > 1:
                return for_many_columns(matrix[:count], matrix[count:], y, inner, is_kernel)
            return (on_rows if is_kernel else on_features)(matrix[:count], matrix[count:], y, inner)

        if name in ("voxels", "prior", "connectivity") and self.fixed(name).shape[1] > count / 2:
            people = np.unique(self.study.person_of_row[rows])
            known, gram = self.products(name, people[0] if len(people) == 1 else None)
            places = np.searchsorted(known, rows)
            products, squares = gram[np.ix_(places, places[:count])], gram.diagonal()[places]
        else:
            x = self.features(name, train, rows)
            squares, usual = np.square(x).sum(axis=1), 2 * x[:count].var(axis=0).sum()
            if kernel == "linear" and x.shape[1] < count / 2:
                return [solve(x / squares[:count].max() ** 0.5, False)]
            size = 2 * x.shape[1] + (kernels.APPROXIMATE_SPARE if approximate else kernels.SPARE)
            if kernel != "linear" and count > (
                3 * size if approximate else kernels.MAX_ROWS_UNAPPROXIMATED
            ):
                gammas = 0.5 / np.square(kernels.SIGMA_FACTORS) / usual
                maps = (Nystroem(gamma=g, n_components=size, random_state=0) for g in gammas)
                # In float32, its whitening of a wide kernel makes the iterations diverge.
                mapped = (each.fit(x[:count].astype(float)).transform(x) for each in maps)
                return [solve(features.astype(np.float32), False) for features in mapped]
            products = x @ x[:count].T
        if kernel == "linear":
            return [solve(products / squares[:count].max(), True)]
        distances = squares[:, None] + squares[:count] - 2 * products
        distances /= -2 * distances[:count].mean()
        factors = np.float32(kernels.SIGMA_FACTORS)
        return [solve(np.exp(np.maximum(distances / f**2, -30)), True) for f in factors]

    def predict(self, features, train, test, y=None, approximate=False):
        """Predictions (rows, columns) for the inner folds and the test rows, by the nu-method."""
        y, names = (self.y if y is None else y)[train], [features]
        if features == "multiscale":
            names = ["regions", "voxels", *["prior"] * (self.analysis.prior != "none")]
            names += ["responsive"] * bool(self.design.steps)
        kernel = (
            "linear"
            if features == "nuisance"
            else Recipe(features, analysis=self.analysis).analysis.kernel
        )
        members = [tuned(self.paths(n, kernel, train, test, y, approximate), y) for n in names]
        return best_subset(members, y) if len(members) > 1 else members[0]

    def prepare(self):
        """What the baselines of all folds share."""
        self.fixed("nuisance")
        self.times = np.concatenate([np.arange(len(rows)) for rows in self.runs])

    def baselines(self, train, test):
        """The mean time course at every row, and the nuisance signals' test predictions."""
        counts = np.bincount(self.times[train], minlength=self.times.max() + 1)
        means = np.bincount(self.times[train], self.y[train, 0], len(counts)) / counts.clip(1)
        return means[self.times], [self.predict("nuisance", train, test)[1][:, 0]]

    def rows_of_fold(self, models, fold):
        """The scores of the baselines, of each model, and of each joined to the first baseline."""
        train, test, y = fold.train, fold.test, self.y[:, 0]
        known, others = self.baselines(train, test)
        columns = [known[test], *others]
        for features in models:
            inner, new = self.predict(features, train, test)
            # Features that the ratings select must be selected again in each inner fold.
            for part in groups_of(self.inner_folds(train) % 3) if features == "clusters" else ():
                inner[part] = self.predict(
                    features, np.delete(train, part), train[part], None, True
                )[1]
            joined = LinearRegression().fit(np.column_stack([known[train], inner]), y[train])
            columns += [new[:, 0], joined.predict(np.column_stack([known[test], new]))]
        return self.scores(np.column_stack(columns), y[test])

    @staticmethod
    def scores(predictions, y):
        """Each column's r, and its p among circular shifts of the held-out ratings."""
        shifts = np.random.default_rng(0).integers(len(y), size=(PERMUTATIONS, 1))
        null = y[(np.arange(len(y)) + shifts) % len(y)] @ predictions
        r = np.corrcoef(y, predictions.T)[0, 1:]
        return r, (null >= y @ predictions).mean(axis=0)

    def seconds_of_selecting(self):
        """Of one permutation with voxel selection, if all CPUs were put to perfect use."""
        with limited_threads(1):
            seconds = timed(Script.maps.func, self)[0] + seconds_for_all(
                lambda fold: self.predict("clusters", fold.train, fold.test, None, True), self.folds
            )
        return seconds / usable_cpus()

    def seconds_of_permutations(self, features, null, count):
        if features == "clusters":
            return count * self.seconds_of_selecting()
        statistic = Statistic(self.study, self.study.ratings, folds=self.folds)
        permuted = islice(permutations(statistic, null, 0), count)
        seconds, y = timed(lambda: self.centred(np.column_stack([statistic.targets, *permuted])))

        def refit(fold):
            return stats.pearsonr(self.predict(features, fold.train, fold.test, y)[1], y[fold.test])

        return seconds + seconds_for_all(refit, self.folds)

    def seconds_of_analysis(self, models, first_row, tests=1):
        """Of every row, the models to save, and the refits that our summary's `first_row` had."""

        def fit_models(rows):
            return [self.predict(name, rows, rows[:1]) for name in models]

        def refit_without(rows):
            return self.predict(models[0], np.delete(everyone, rows), rows, approximate=True)

        everyone, people = np.arange(len(self.y)), groups_of(self.study.person_of_row)
        seconds = timed(self.prepare)[0] + timed(fit_models, everyone)[0]
        if self.folds[0].personal:
            seconds += seconds_for_all(fit_models, people)
        seconds += seconds_for_all(partial(self.rows_of_fold, models), self.folds)
        if first_row["ci_method"].startswith("jackknife"):
            seconds += seconds_for_all(refit_without, [*map(np.hstack, combinations(people, 2))])
        for count, null in re.findall(r"(\d+) ([a-z-]+)", first_row["p_method"]):
            seconds += tests * self.seconds_of_permutations(models[0], null, int(count))
        return seconds
