"""A simulated pain study, as arrays: episodes or trials, sources, drift, motion and noise."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_painpredict.inputs.scans.atlases import DATA, read_atlas
from bids_painpredict.signals.clusters import average_voxels
from bids_painpredict.study import Array, GridAtlas, Run, Study

SPACE = "MNI152NLin2009cAsym"
SOURCES = {
    "R_insula_posterior": 1.0,
    "R_insula_anterior": 0.9,
    "L_insula_anterior": 0.8,
    "R_operculum_parietal": 1.0,
    "R_thalamus_lateral": 0.8,
    "R_postcentral_hand": 0.9,
    "R_cingulate_midanterior": 1.0,
    "L_cingulate_anterior": -0.8,
    "L_cingulate_posterior": -0.8,
}
SOURCE_RADIUS_MM = 10.0
USUAL_PEAK = 70.0
ONGOING_PAIN = 50.0
LEVEL = 1000.0
RESPONSE_LAG = 4.0
DRIFT_COMPONENTS = 8
MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


@dataclass(frozen=True)
class Scenario:
    """A study to simulate. Each of the `people` has `sessions`, with `runs` in each.

    signal, drift, noise  per cent of the scan's level; the signal at a usual peak rating
    coupling              the fluctuation that the sources share, at a usual peak rating
    relief                the share of the pain, and of its response, that even sessions lack
    reported_relief       the same, but in the ratings alone
    session_spread        a session's pain is up to this share above or below the usual
    person_spread         and so is a person's
    ongoing               a continuous pain is there from the start, not an episode
    shared_clock          everyone has the same onset, and much the same drift
    slow_ratings          the pain of successive trials changes slowly
    tones                 every third stimulus is a painless tone
    scale                 the top of the declared rating scale
    whole_brain           written scans reach past the box around the regions
    """

    people: int = 7
    runs: int = 1
    volumes: int = 300
    tr: float = 4.0
    design: str = "continuous"
    signal: float = 2.0
    drift: float = 0.6
    noise: float = 0.6
    shared_clock: bool = False
    voxel_mm: float = 4.0
    seed: int = 0
    whole_brain: bool = False
    sessions: int = 1
    relief: float = 0.0
    reported_relief: float = 0.0
    session_spread: float = 0.0
    person_spread: float = 0.0
    slow_ratings: bool = False
    tones: bool = False
    ongoing: bool = False
    coupling: float = 0.0
    scale: float = 100.0

    @property
    def run_entities(self) -> list[dict[str, str]]:
        """Those of each of a person's runs."""
        sessions = [{"ses": str(number + 1)} for number in range(self.sessions)]
        return [
            (session if self.sessions > 1 else {}) | {"task": "pain", "run": str(run + 1)}
            for session in sessions
            for run in range(self.runs)
        ]

    @cached_property
    def atlas(self) -> GridAtlas:
        """The bundled regions on the scan's grid, which is the box around them."""
        fine = read_atlas(DATA / f"tpl-{SPACE}_atlas-Pain40_dseg.nii.gz", "Pain40")
        inside = np.argwhere(fine.labels)
        corner, step = inside.min(axis=0) - 2, self.voxel_mm / np.abs(fine.affine[0, 0])
        shape = np.ceil((np.ptp(inside, axis=0) + 5) / step).astype(int) + 1
        to_fine = np.diag([step, step, step, 1.0])
        to_fine[:3, 3] = corner
        labels = ndimage.affine_transform(fine.labels, to_fine, output_shape=shape, order=0)
        return GridAtlas("simulated", fine.regions, labels, fine.affine @ to_fine, space=SPACE)

    def scan(self, person: int, run: int) -> tuple[Array, pd.DataFrame, pd.DataFrame]:
        """One run's scan (x, y, z, volumes), its samples and its motion parameters."""
        rng = np.random.default_rng([self.seed, person + 1, run + 1])
        times = self.tr * np.arange(self.volumes)
        treated = run // self.runs % 2
        gain = self._pain_gain(person, run // self.runs) * (1 - treated * self.relief)
        protocol = self._episode if self.design == "continuous" else self._trials
        samples, response = protocol(rng, gain)
        reported = samples["rating"] * (1 - treated * self.reported_relief)
        samples["rating"] = reported.clip(0, 100).round(1) * (self.scale / 100)
        motion = _smooth(rng, (self.volumes, 6), (0.7, 0)) * [0.1, 0.1, 0.1, 0.002, 0.002, 0.002]
        courses = [self.signal * response / USUAL_PEAK, 2 * motion[:, 2]]
        maps = [self._sources(person), self._field(rng)]
        common = np.random.default_rng([self.seed, 0, 0])
        for component in range(DRIFT_COMPONENTS):
            source = common if self.shared_clock and component % 4 else rng
            waves = np.cos(np.pi * np.outer(times / times[-1], np.arange(1, 7)))
            course = waves @ (source.normal(size=6) / np.arange(1, 7))
            courses.append(self.drift * course / course.std() / np.sqrt(DRIFT_COMPONENTS))
            maps.append(self._field(source))
        if self.coupling:
            courses.append(self.coupling * response / USUAL_PEAK * rng.normal(size=self.volumes))
            maps.append(maps[0])
        scan = np.stack(maps, axis=-1).astype(np.float32) @ np.array(courses, np.float32)
        scan += self.noise * rng.standard_normal(scan.shape, np.float32)
        scan *= LEVEL / 100
        scan += LEVEL
        return scan, samples, pd.DataFrame(motion, columns=MOTION)

    def _pain_gain(self, person: int, session: int) -> float:
        rng = np.random.default_rng([self.seed, person + 1, 0, 1])
        own = 1 + self.person_spread * rng.uniform(-1, 1)
        levels = rng.permutation(np.linspace(-1, 1, self.sessions)) if self.sessions > 1 else [0]
        return float(own * (1 + self.session_spread * levels[session]))

    def _episode(self, rng: np.random.Generator, gain: float) -> tuple[pd.DataFrame, Array]:
        times = self.tr * np.arange(self.volumes)
        onset = times[-1] * (0.2 if self.shared_clock else rng.uniform(0.08, 0.4))
        rise = times[-1] * rng.uniform(0.1, 0.2)
        age = np.maximum(times - onset, 0) / rise
        wander = 1 + 0.1 * _smooth(rng, (self.volumes,), (8,))
        pain = USUAL_PEAK * rng.uniform(0.75, 1.25) * (age * np.exp(1 - age)) ** 2 * wander
        pain = gain * (ONGOING_PAIN * wander if self.ongoing else pain)
        rating = pain + 1.5 * _smooth(rng, (self.volumes,), (1,))
        samples = pd.DataFrame({"onset": times, "rating": rating})
        return samples, np.interp(times - RESPONSE_LAG, times, pain)

    def _trials(self, rng: np.random.Generator, gain: float) -> tuple[pd.DataFrame, Array]:
        times = self.tr * np.arange(self.volumes)
        onsets = np.arange(6, times[-1] - 24, 30.0)
        onsets = (onsets + rng.uniform(0, 3, len(onsets))).round(2)
        temperature = rng.choice([45.0, 46.0, 47.0, 48.0], len(onsets))
        pain = rng.uniform(40, 55) + 12 * (temperature - 46.5) + rng.normal(0, 10, len(onsets))
        if self.slow_ratings:
            pain = pain.mean() + pain.std() * _smooth(rng, pain.shape, (1.5,))
        tone = (np.arange(len(onsets)) % 3 == 2) & self.tones
        pain, temperature = np.where(tone, 0, gain * pain), np.where(tone, np.nan, temperature)
        response = np.exp(-0.5 * ((times[:, None] - onsets - 9) / 3.5) ** 2) @ pain
        samples = pd.DataFrame({"onset": onsets, "rating": pain})
        samples = samples.assign(duration=8.0, rating_onset=onsets + 16, temperature=temperature)
        return samples.assign(trial_type=np.where(tone, "tone", "heat")), response

    def _sources(self, person: int) -> Array:
        rng = np.random.default_rng([self.seed, person + 1, 0])
        grid = np.moveaxis(np.indices(self.atlas.labels.shape), 0, -1) * self.voxel_mm
        strength = np.zeros(self.atlas.labels.shape)
        for name, gain in SOURCES.items():
            region = self.atlas.labels == self.atlas.regions.index(name) + 1
            if region.any():
                centre = grid[region].mean(axis=0) + rng.normal(0, 1.5, 3)
                near = np.linalg.norm(grid - centre, axis=-1) <= SOURCE_RADIUS_MM
                strength[region & near] = gain * rng.uniform(0.8, 1.2)
        return strength

    def _field(self, rng: np.random.Generator) -> Array:
        return _smooth(rng, self.atlas.labels.shape, (8 / self.voxel_mm,) * 3)


def _smooth(rng: np.random.Generator, shape: tuple[int, ...], widths: tuple[float, ...]) -> Array:
    noise = ndimage.gaussian_filter(rng.normal(size=shape), widths, mode="wrap")
    return np.asarray(noise / noise.std())


def simulate_study(scenario: Scenario) -> Study:
    """The study in memory, as the participant level would leave it with no denoising or lag."""
    atlas, runs = scenario.atlas, []
    for person, run in np.ndindex(scenario.people, len(scenario.run_entities)):
        scan, samples, motion = scenario.scan(person, run)
        voxels = scan[atlas.labels > 0]
        runs.append(
            Run(
                participant=f"sub-{person + 1:03}",
                entities=scenario.run_entities[run],
                design="continuous" if scenario.design == "continuous" else "trials",
                tr=scenario.tr,
                start_time=0.0,
                samples=samples,
                kept=np.ones(scenario.volumes, bool),
                regions=average_voxels(voxels, atlas.voxel_regions, len(atlas.regions)),
                confounds=motion,
                atlas=atlas,
                voxels=partial(np.asarray, voxels),
                scale=(0.0, scenario.scale),
            )
        )
    return Study(runs)
