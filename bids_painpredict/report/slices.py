"""Rows of brain slices, painted as arrays so that a figure needs only one image for each."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from scipy import ndimage

from bids_painpredict.inputs.scans.atlases import DATA
from bids_painpredict.inputs.scans.images import read_volume
from bids_painpredict.report.canvas import WIDTH, Sheet
from bids_painpredict.report.words import number
from bids_painpredict.study import Array

Volume = tuple[Array, Array]  # values and affine
TEMPLATE = "tpl-MNI152NLin2009cAsym"
MNI_BOX = np.array([[-80.0, -114.0, -72.0], [80.0, 82.0, 90.0]])
AXIAL_CUTS = 4
ROW_PIXELS = 1200
SHADES = 48  # of grey; more would add much to the size, and nothing to the eye
MARGIN = 0.05  # inches
TALLEST = 1.5


@lru_cache
def bundled(ending: str = "T1w") -> Volume:
    return read_volume(DATA / f"{TEMPLATE}_{ending}.nii.gz")


def is_mni(space: str | None) -> bool:
    return str(space).startswith("MNI152")


def read_if_present(path: Path) -> Volume | None:
    return read_volume(path) if path.is_file() else None


@dataclass(frozen=True)
class Views:
    """Cuts along a grid's own axes, so that an oblique slab shows whole. Left is on the left."""

    frame: Array  # (3, 3): the grid's directions that are nearest to right, front and top
    box: Array  # (2, 3): the corners of the field, in millimetres along `frame`
    cuts: tuple[tuple[int, float], ...]  # an axis, and a position on it
    pixels: int = ROW_PIXELS

    @classmethod
    def through(
        cls, focus: Volume, field: Volume | None, axial: int = AXIAL_CUTS, pixels: int = ROW_PIXELS
    ) -> "Views":
        """Cut where `focus` weighs most. The field of view is that of `field`, or MNI's brain."""
        from nibabel.orientations import io_orientation

        weights, affine = np.abs(np.nan_to_num(focus[0])).astype(np.float32), focus[1]
        orientation = io_orientation(affine)
        order = np.argsort(orientation[:, 0])
        frame = (affine[:3, :3] * orientation[:, 1])[:, order]
        frame = frame / np.linalg.norm(frame, axis=0)
        placed = np.linalg.solve(frame, affine[:3])
        thin = [axis for axis in range(3) if weights.shape[order[axis]] < 3]
        cuts = []
        for axis, count in [(thin[0], 1)] if thin else [(2, axial), (1, 1), (0, 1)]:
            own = order[axis]
            profile = weights.sum(axis=tuple({0, 1, 2} - {own}))
            places = placed[axis, own] * _peaks(profile, count) + placed[axis, 3]
            cuts += [(axis, float(place)) for place in np.sort(places)]
        return cls(frame, MNI_BOX if field is None else _box(field, frame), tuple(cuts), pixels)

    @cached_property
    def _planes(self) -> list[Array]:
        """Each view's points in the world, as (rows, columns, 3), all of one height."""
        sizes, centre = self.box[1] - self.box[0], self.box.mean(axis=0)
        sides = [sorted({0, 1, 2} - {axis}) for axis, _ in self.cuts]
        width, height = sum(sizes[a] for a, _ in sides), max(sizes[b] for _, b in sides)
        step = max(width, height * WIDTH / TALLEST) / self.pixels
        planes = []
        for (_, place), (across, up) in zip(self.cuts, sides, strict=True):
            columns = np.arange(self.box[0, across], self.box[1, across], step)
            rows = centre[up] - np.arange(-height / 2, height / 2, step)
            points = np.full((len(rows), len(columns), 3), place)
            points[..., across], points[..., up] = columns, rows[:, None]
            planes.append(points @ self.frame.T)
        return planes

    @cached_property
    def _points(self) -> Array:
        return np.concatenate(self._planes, axis=1)

    @property
    def inches(self) -> tuple[float, float]:
        rows, columns, _ = self._points.shape
        scale = min((WIDTH - 2 * MARGIN) / columns, TALLEST / rows)
        return columns * scale, rows * scale

    def sample(self, volume: Volume, smooth: bool = False) -> Array:
        values, inverse = volume[0], np.linalg.inv(volume[1])
        at = np.moveaxis(self._points @ inverse[:3, :3].T + inverse[:3, 3], -1, 0)
        inside = np.all(
            [abs(x - (n - 1) / 2) <= n / 2 for x, n in zip(at, values.shape, strict=True)], axis=0
        )
        sampled = ndimage.map_coordinates(values, at, np.float32, int(smooth), "nearest")
        return np.asarray(np.nan_to_num(sampled, posinf=0, neginf=0) * inside)

    def grey(self, volume: Volume, brightness: float = 1.0) -> Array:
        """An RGB picture (rows, columns, 3) to paint on."""
        values = self.sample(volume, smooth=True)
        low, high = (
            min(np.percentile(values[::3, ::3], 1), 0),
            np.percentile(values[::3, ::3], 99.5),
        )
        shade = np.clip((values - low) / ((high - low) or 1), 0, 1) * brightness
        return np.repeat(np.round(shade * SHADES)[..., None] / SHADES, 3, axis=-1)

    def show(
        self, sheet: Sheet, top: float, picture: Array, label: str = "", column: int = 0
    ) -> None:
        width, height = self.inches
        start = MARGIN + column * (width + MARGIN)
        axes = sheet.axes(start, top, width, height)
        pixels = (picture * 255).astype(np.uint8)
        axes.imshow(pixels, interpolation="none", aspect="auto", gid=f"slices-{top:.2f}-{column}")
        axes.set_axis_off()
        left, scale = start, width / picture.shape[1]
        for (axis, place), plane in zip(self.cuts, self._planes, strict=True):
            text = f"{'xyz'[axis]} = {number(round(place), 'd')}"
            sheet.text(left + 0.03, top + height - 0.07, text, color="white", size=5.5)
            left += plane.shape[1] * scale
        if self.cuts[0][0]:
            first = self._planes[0].shape[1] * scale
            for side, x in (("L", 0.03), ("R", first - 0.09)):
                sheet.text(start + x, top + 0.08, side, color="white", size=6)
        if label:
            sheet.text(start, top - 0.09, label)


def _peaks(profile: Array, count: int) -> Array:
    """The heaviest slice in each of `count` equal stretches of the slices that weigh anything."""
    used = np.flatnonzero(profile > 0.05 * profile.max()) if profile.any() else None
    used = np.arange(len(profile)) if used is None else used
    parts = np.array_split(used, min(count, len(used)))
    # Leaving out each stretch's ends keeps two cuts from lying side by side.
    parts = [part[len(part) // 5 : len(part) - len(part) // 5] for part in parts]
    return np.array([part[profile[part].argmax()] for part in parts])


def _box(field: Volume, frame: Array) -> Array:
    corners = np.array([(*c, 1) for c in product(*((-0.5, n - 0.5) for n in field[0].shape))])
    placed = np.linalg.solve(frame, field[1][:3]) @ corners.T
    return np.array([placed.min(axis=1), placed.max(axis=1)])


def paint(picture: Array, where: Array, colour: str, opacity: float = 1.0) -> None:
    picture[where] += opacity * (np.array(to_rgb(colour)) - picture[where])


def borders(labels: Array) -> Array:
    edge = np.zeros(labels.shape, bool)
    edge[1:] = labels[1:] != labels[:-1]
    edge[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    return edge
