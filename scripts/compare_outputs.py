"""Check that a change of the code changes no result.

python -m scripts.compare_outputs freeze FOLDER           before the change
python -m scripts.compare_outputs check FOLDER [CASE ...]  after it

Both run the commands below on small simulated studies. `check` compares every table, sidecar, map,
model and page, and what was printed, with the frozen ones. It also runs each case's first command
on a copy of the frozen outputs, where it must extract nothing again.
"""

import contextlib
import html
import io
import json
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bids_painpredict import load_model, load_study
from bids_painpredict.cli.main import main as run_command

TOLERANCE = 2e-4
# These say when, where and by which release a file was made, or what its bytes were.
VOLATILE = re.compile("Version|Command|Checksum")
MODEL = "{out}/group/task-pain_desc-main_model.npz"
CASES = {
    "continuous": [
        "continuous participant {atlas} --report",
        "continuous group --maps weights regions --report",
        "continuous group --analysis-label sets --features regions connectivity own-clusters",
        "continuous group --analysis-label refits --n-permutations 19 --kernel linear",
        "continuous group --analysis-label high --rating-threshold 30 --machine svm logistic",
        f"continuous>applied participant --apply-model {MODEL}",
    ],
    "paper": [
        "continuous participant {atlas} --preset paper",
        "continuous group --preset paper --report",
    ],
    "gram": [
        "fine participant {atlas}",
        "fine group --features voxels --machine nu-method ridge",
        "fine group --analysis-label exact --features voxels --exact --maps weights glm",
        "fine group --analysis-label kept --features voxels --keep-features 50",
        "fine group --analysis-label refits --features voxels --n-permutations 9",
    ],
    "drug": [
        "drug participant {atlas} --report",
        "drug group --contrast ses=1,2 --stimulus-column temperature --report",
        "drug group --analysis-label voxels --features voxels regions --kernel linear",
        "drug group --analysis-label personal --folds run --features regions",
        "drug group --analysis-label heat --target-column temperature --features regions --report",
        f"others>applied participant --apply-model {MODEL} --report",
        f"others>applied group --apply-model {MODEL} --contrast ses=1,2 --report",
    ],
    "people": [
        "people participant {atlas} --target-participants age",
        "people group --target-participants age --report",
        "people group --target-participants arm --analysis-label arm --folds 3",
        "people group --target-participants age --analysis-label measures --measures {measures}",
    ],
    "images": [
        "betas participant {images} --signature {signature} --report",
        "betas group --signature {signature} --contrast condition=hot,mild --report",
        "betas group --analysis-label classes --target-column condition --features voxels "
        "--kernel linear --maps weights searchlight --searchlight-radius 14 --report",
        "betas>second participant {images}",
        "betas group --analysis-label signature --signature {signature} --participant-label 01",
    ],
    "cifti": ["cifti participant --atlas {dlabel}", "cifti group --features regions voxels"],
    "raw": ["raw participant --lag 0 --design continuous"],
    **{
        f"format-{version}": [
            f"format-{version}/bids>applied participant --task {task} --apply-model "
            f"{{inputs}}/format-{version}/out/group/task-{task}_desc-main_model.npz"
            for task in ("tonic", "phasic")
        ]
        + [f"format-{version}/bids group --task {task} --report" for task in ("tonic", "phasic")]
        for version in (1, 2)
    },
}


def write_inputs(inputs):
    from bids_painpredict.simulation import write_study
    from tests.images import builders, test_cifti
    from tests.participant.builders import TinyStudy, write_image
    from tests.preprocessing import heads
    from tests.studies import SMALL, TRIALS

    drug = replace(TRIALS, people=5, sessions=2, relief=0.3, signal=0.8)
    for name, scenario in {
        "continuous": replace(SMALL, people=6, volumes=70, tr=16.0, voxel_mm=8.0),
        "fine": replace(SMALL, voxel_mm=6.0),
        "drug": replace(drug, voxel_mm=7.0),
        "others": replace(drug, people=3, seed=1, voxel_mm=7.0),
        "people": replace(SMALL, people=12, coupling=1.0, person_spread=0.5),
    }.items():
        write_study(inputs / name, scenario)
    people = pd.read_table(inputs / "people" / "participants.tsv")
    ages = np.random.default_rng(0).uniform(20, 60, (3, len(people))).round()
    people.assign(age=ages[0], arm=["a", "b"] * 6).to_csv(
        inputs / "people" / "participants.tsv", sep="\t", index=False
    )
    people.assign(first=ages[0] + ages[1], second=ages[2]).to_csv(
        inputs / "measures.tsv", sep="\t", index=False
    )
    builders.ImageStudy(inputs, repeats=2)
    write_image(inputs / "source.nii.gz", builders.SOURCE, builders.AFFINE)
    surfaces = TinyStudy(inputs / "surfaces")
    for person in range(1, 5):
        test_cifti.add(surfaces, person)
    surfaces.bids.rename(inputs / "cifti")
    test_cifti.dlabel(inputs / "toy.dlabel.nii")
    rng, pose = np.random.default_rng(0), heads.move((3, -5, 8), (5, -2, 3))
    volumes = [heads.scan(heads.brain("bold"), pose, heads.slab(pose), 5, rng) for _ in range(16)]
    heads.write_run(inputs / "raw", "sub-01_task-pain", volumes, np.tile([0, 0, 50, 50], 4))
    for version in (1, 2):
        archive = Path(heads.__file__).parents[1] / "storage" / f"format-{version}" / "study.zip"
        shutil.unpack_archive(archive, inputs / f"format-{version}")


def run(command, inputs, folder):
    """What the command printed. `DATASET>NAME` writes to NAME, and a plain `DATASET` to out."""
    dataset, _, options = command.partition(" ")
    dataset, _, output = dataset.partition(">")
    options = options.format(
        atlas=f"--atlas {inputs / dataset}/code/simulated_dseg.nii.gz",
        images=f"--images {inputs}/betas/images.tsv --atlas {inputs}/halves_dseg.nii.gz",
        signature=inputs / "source.nii.gz",
        measures=inputs / "measures.tsv",
        dlabel=inputs / "toy.dlabel.nii",
        inputs=inputs,
        out=folder / "out",
    ).split()
    options = options[:-1] if options[-1] == "--report" else [*options, "--no-report"]
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()) as log:
        code = run_command([inputs / dataset, folder / (output or "out"), *options, "--nprocs=1"])
    if code:
        raise SystemExit(f"{command} ended with {code}:\n{log.getvalue()}")
    return printed.getvalue()


def run_case(name, inputs, folder):
    folder.mkdir(parents=True)
    if (inputs / name / "out").is_dir():
        shutil.copytree(inputs / name / "out", folder / "out")
    printed = [run(command, inputs, folder) for command in CASES[name]]
    (folder / "printed.txt").write_text("\n".join(printed))


def content(path, root):
    """A file as nested dictionaries of text, numbers and arrays."""
    if path.name.endswith("model.npz"):
        task = re.match("task-([a-z]+)", path.name)[1]
        try:
            return load_model(path).predict(load_study(path.parents[1], task=task))
        except Exception as error:  # such as a model of measures, which a study does not hold
            return type(error).__name__
    if path.name.endswith((".nii", ".nii.gz")):
        return nib.load(path).get_fdata()
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix not in (".json", ".tsv", ".html", ".txt"):
        return None
    text = path.read_text().replace(str(root), "OUTPUT")
    if path.suffix == ".json":
        return json.loads(text)
    if path.suffix == ".tsv":
        table = pd.read_table(io.StringIO(text), na_values="n/a", keep_default_na=False)
        return {"columns": " ".join(table.columns)} | {
            name: column.to_numpy(float) if column.dtype.kind in "fi" else list(map(str, column))
            for name, column in table.items()
        }
    if path.suffix == ".html":
        text = re.sub(r"<(style|script|svg).*?</\1>|<[^>]*>", "\n", text, flags=re.DOTALL)
        text = html.unescape(text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def differences(old, new, where):
    """New keys of a sidecar are no difference."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if not VOLATILE.search(key):
                yield from differences(old[key], new.get(key, "(absent)"), f"{where}: {key}")
    elif isinstance(old, list) and isinstance(new, list):
        for first, second in zip([*old, "(end)"], [*new, "(end)"], strict=False):
            if unlike := list(differences(first, second, where)):
                yield unlike[0]
                return
    elif isinstance(old, np.ndarray | float) and isinstance(new, np.ndarray | float | int):
        old, new = np.asarray(old, float), np.asarray(new, float)
        size = np.abs(old[np.isfinite(old)]).max(initial=1e-3)
        if old.shape != new.shape:
            yield f"{where}: shape {old.shape} is now {new.shape}"
        elif not np.allclose(old, new, rtol=0, atol=TOLERANCE * size, equal_nan=True):
            yield f"{where}: differs by up to {np.nanmax(np.abs(old - new)):.3g} of {size:.3g}"
    elif not np.array_equal(old, new):
        yield f"{where}: {str(old)[:300]!r} is now {str(new)[:300]!r}"


def visible_files(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in paths if not any(part.startswith(".") for part in path.parts)}


def check_case(name, inputs, frozen, fresh):
    if not name.startswith("format"):
        shutil.copytree(frozen / "out", fresh / "out")
        signals = sorted(fresh.glob("out/sub-*/**/func/*.tsv"))
        before = [path.stat().st_mtime_ns for path in signals]
        run(CASES[name][0].removesuffix(" --report"), inputs, fresh)
        if before != [path.stat().st_mtime_ns for path in signals]:
            yield "frozen runs were extracted again"
        shutil.rmtree(fresh)
    run_case(name, inputs, fresh)
    old, new = visible_files(frozen), visible_files(fresh)
    yield from (f"{path}: is {'gone' if path in old else 'new'}" for path in sorted(old ^ new))
    for path in sorted(old & new):
        contents = content(frozen / path, frozen), content(fresh / path, fresh)
        yield from differences(*contents, str(path))


def main(action, folder, *names):
    inputs, frozen = Path(folder).resolve() / "inputs", Path(folder).resolve() / "frozen"
    if action == "freeze":
        if not inputs.exists():
            write_inputs(inputs)
        for name in names or CASES:
            shutil.rmtree(frozen / name, ignore_errors=True)
            run_case(name, inputs, frozen / name)
        return 0
    failed = False
    with tempfile.TemporaryDirectory(dir=folder) as fresh:
        for name in names or CASES:
            unlike = list(check_case(name, inputs, frozen / name, Path(fresh).resolve() / name))
            print(f"{name}: {len(unlike)} differences", *unlike[:12], sep="\n  ", flush=True)
            failed |= bool(unlike)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
