"""Nested tuning for all held-out people at once, where they share their features and kernels."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, groupby

import numpy as np

from bids_painpredict.machines.engine import solve_dual
from bids_painpredict.machines.filters import nu_filter
from bids_painpredict.machines.kernels import Kernel, kernel_base, matrices_from
from bids_painpredict.machines.systems import FLOAT64_TOLERANCE, TOLERANCE
from bids_painpredict.machines.tuning import paper_choice, relative_errors
from bids_painpredict.parallel import limited_threads
from bids_painpredict.study import Array

FINAL_TOLERANCE, LOOSEST_TOLERANCE = 1e-4, 0.3
# Once a width has nearly lost, the next is tried roughly first.
NEARLY = 0.95


@dataclass(frozen=True)
class Choice:
    person: int
    kernel: int
    n_iter: int


@dataclass(frozen=True, eq=False)
class Nest:
    """Rows are sorted by person, and each person has a block."""

    x: Array
    y: Array
    blocks: list[slice]
    held_out: Sequence[int]
    kernels: Sequence[Kernel]
    nu: float
    max_iter: int

    def tune_and_predict(self, cpus: int) -> list[tuple[Choice, Array]]:
        """For each held-out person, the paper's choice and its predictions."""
        base = kernel_base(self.kernels[0].name, self.x, self.x)
        threads = min(cpus, len(self.kernels))
        buffers = [np.empty_like(base) for _ in range(threads)]
        widest_first = np.argsort([-kernel.sigma for kernel in self.kernels])
        shares = [widest_first[first::threads] for first in range(threads)]

        def tune(share: Array, buffer: Array) -> dict[int, list[Array]]:
            matrices = matrices_from(base, [self.kernels[each] for each in share], buffer)
            return dict(zip(share, self._race(matrices), strict=True))

        def predict(places: Array, buffer: Array) -> dict[Choice, Array]:
            found: dict[Choice, Array] = {}
            for kernel, own in groupby([by_kernel[each] for each in places], lambda c: c.kernel):
                (matrix,) = matrices_from(base, [self.kernels[kernel]], buffer)
                found |= {choice: self._predict(matrix, choice) for choice in own}
            return found

        # A thread per kernel keeps every core busy between the products too.
        with limited_threads(cpus // threads), ThreadPoolExecutor(threads) as pool:
            errors = ChainMap(*pool.map(tune, shares, buffers))
            choices = []
            for place, person in enumerate(self.held_out):
                own = np.stack([errors[kernel][place] for kernel in sorted(errors)], axis=1)
                kernel, last = paper_choice(own)
                choices.append(Choice(person, kernel, last + 1))
            by_kernel = sorted(choices, key=lambda choice: choice.kernel)
            parts = np.array_split(np.arange(len(choices)), threads)
            predictions = ChainMap(*pool.map(predict, parts, buffers))
        return [(choice, predictions[choice]) for choice in choices]

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        # Leaving out (a, b) and (b, a) trains the same model.
        pairs = combinations(range(len(self.blocks)), 2)
        return [pair for pair in pairs if set(pair) & set(self.held_out)]

    @cached_property
    def _target(self) -> Array:
        return self.y[:, None].astype(self.x.dtype)

    def _race(self, matrices: Iterable[Array]) -> Iterable[list[Array]]:
        """Each kernel's errors. One that loses for all is solved just far enough to show it."""
        precise = self.x.dtype == np.float64
        tolerance = tight = FLOAT64_TOLERANCE if precise else TOLERANCE
        best = np.full(len(self.held_out), np.inf)
        for matrix in matrices:
            errors, floors = self._inner_errors(matrix, tolerance)
            if tolerance > tight and (floors <= best).any():
                errors, floors = self._inner_errors(matrix, tight)
            yield errors
            losing = (floors > NEARLY * best).all()
            best = np.minimum(best, [each[:, paper_choice(each)[0]].mean() for each in errors])
            # The next is narrower, and will likely lose by as much at its last iteration.
            margin = min(each[:, -1].mean() for each in map(np.subtract, errors, best))
            tolerance = (
                np.clip(margin, tight, LOOSEST_TOLERANCE) if losing and not precise else tight
            )

    def _inner_errors(self, matrix: Array, tolerance: float) -> tuple[list[Array], Array]:
        """For each held-out person, rho2 (inner people, iterations), and the least that its mean
        could become if the solves went on."""
        spectral = nu_filter(self.nu, range(1, self.max_iter + 1))
        solution, krylov = solve_dual(
            matrix, self._target, self.blocks, self._pairs, spectral, tolerance
        )
        pairs = np.array(self._pairs)
        inner, outer = pairs.ravel(), pairs[:, ::-1].ravel()
        squares = np.array([np.square(self.y[rows]).sum() for rows in self.blocks])
        sizes = np.array([rows.stop - rows.start for rows in self.blocks])
        # What is left of each pair's residual, per row, bounds the error of a prediction.
        left = krylov.residuals(spectral.resolutions) * np.sqrt(len(self.y) - sizes[pairs].sum(1))
        doubts = np.repeat(left.T, 2, axis=0) * np.sqrt(sizes[inner, None])
        errors, floors = [], []
        for person in self.held_out:
            own = outer == person
            errors.append(relative_errors(solution.sums[own, :, 0], squares[inner[own], None]))
            own &= squares[inner] > 0
            doubt = doubts[own] / np.sqrt(squares[inner[own], None]) if own.any() else 0
            floors.append((errors[-1] - doubt).mean(axis=0).min())
        return errors, np.array(floors)

    def _predict(self, matrix: Array, choice: Choice) -> Array:
        tolerance = FLOAT64_TOLERANCE if matrix.dtype == np.float64 else FINAL_TOLERANCE
        spectral, fold = nu_filter(self.nu, (choice.n_iter,)), (choice.person,)
        solution, _ = solve_dual(matrix, self._target, self.blocks, [fold], spectral, tolerance)
        coefficients = solution.coefficients(np.ones(1))[:, 0]
        return np.asarray(matrix[self.blocks[choice.person]] @ coefficients, float)
