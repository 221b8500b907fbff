"""The machines by name. Each is imported on first use, since some libraries load slowly."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from bids_painpredict.errors import near_match

if TYPE_CHECKING:
    from bids_painpredict.machines.tuning import Machine

# name: "module:object" within this package
MACHINES = {
    "nu-method": "spectral:NU_METHOD",
    "landweber": "spectral:LANDWEBER",
    "kernel-ridge": "spectral:KERNEL_RIDGE",
    "svr": "support_vectors:SVR_MACHINE",
    "rvr": "relevance_vectors:RVR",
    "gaussian-process": "gaussian_process:GAUSSIAN_PROCESS",
    "mkl": "multiple_kernels:MKL",
    "ridge": "spectral:RIDGE",
    "lasso": "lasso:LASSO",
    "elastic-net": "lasso:ELASTIC_NET",
    "lasso-pcr": "lasso:LASSO_PCR",
    "tv": "spatial:TV",
    "tv-l1": "spatial:TV_L1",
    "laplacian": "spatial:LAPLACIAN",
    "graph-net": "spatial:GRAPH_NET",
    "svm": "support_vectors:SVM_MACHINE",
    "kernel-fisher": "fisher:KERNEL_FISHER",
    "logistic": "logistic:LOGISTIC",
}
_ON_KERNELS = (
    *("nu-method", "landweber", "kernel-ridge", "svr", "rvr", "gaussian-process", "mkl", "svm"),
    "kernel-fisher",
)
MACHINES_THAT_TAKE = {
    "kernel": _ON_KERNELS,
    "sigmas": tuple(name for name in _ON_KERNELS if name != "mkl"),
    "nu": ("nu-method",),
    "max_iter": ("nu-method", "landweber"),
}


def load_machine(machine: object) -> Machine:
    """The machine of that name, or one that trains clones of a scikit-learn estimator."""
    if not isinstance(machine, str):
        return import_module(f"{__package__}.scikit_learn").EstimatorMachine(machine)
    if machine not in MACHINES:
        raise near_match("machine", machine, MACHINES)
    module, attribute = MACHINES[machine].split(":")
    return getattr(import_module(f"{__package__}.{module}"), attribute)


def machine_name(machine: object) -> str:
    """What the tables call a machine or an estimator."""
    if isinstance(machine, str):
        return machine
    return str(import_module(f"{__package__}.scikit_learn").EstimatorMachine(machine).name)
