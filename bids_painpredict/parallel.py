"""Workers and threads: how many, and where independent jobs run."""

import asyncio
import gc
import logging
import multiprocessing
import os
import pickle
import pkgutil
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any, Literal, TypeVar

from bids_painpredict import __version__
from bids_painpredict.errors import (
    ClusterError,
    MissingInputError,
    OutOfMemoryError,
    UsageError,
    UserError,
)
from bids_painpredict.notes import quiet_logs
from bids_painpredict.settings import Execution

DASK_TIMEOUT = 15
SECONDS_BETWEEN_LINES = 30  # of progress, in a log file

log = logging.getLogger(__name__)

Job = TypeVar("Job")
Result = TypeVar("Result")
# Threads suit large products. Small fits spend their time in Python, where threads take turns.
# Forks start at once, where `can_fork`. Other processes take a second or two, and copy all data.
Pool = Literal["threads", "threads, then forks", "forks", "processes"]
# Forks copy the pages that they touch. Many jobs earn that back, and so do a few that leave threads
# idle for much of their time.
MANY_JOBS_PER_FORK, MIN_BUSY_SHARE, MIN_SECONDS_FOR_FORKS = 5, 0.75, 0.25


def usable_cpus(requested: int | None = None) -> int:
    """The CPUs to use: `--nprocs`, but no more than affinity, cgroups and SLURM allow."""
    from joblib import cpu_count

    allowed: int = min(cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK") or cpu_count()))
    return min(requested or allowed, allowed)


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    with _thread_pools(len(sys.modules)).limit(limits=count):
        yield


@lru_cache(maxsize=1)
def _thread_pools(_imported_modules: int) -> Any:
    """Finding the thread pools is slow, and only an import can add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def progress(items: Iterable[Job], description: str, total: int | None = None) -> Iterator[Job]:
    """Show a bar once the work has lasted long enough to need one. A file gets plain lines."""
    if not sys.stderr.isatty():
        yield from _logged_progress(items, description, total)
        return
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    class Bar(tqdm):
        monitor_interval = 0  # its thread would stay, and rule out forks

    with logging_redirect_tqdm([logging.getLogger(__package__)]):
        yield from Bar(items, description, total, leave=False, delay=1)


def _logged_progress(items: Iterable[Job], description: str, total: int | None) -> Iterator[Job]:
    last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES and done != total:
            log.info("%s: %d%s done.", description, done, f" of {total}" if total else "")
            last_line = time.monotonic()


def run_jobs(
    work: Callable[[Any, Job], Result],
    shared: Any,
    jobs: Sequence[Job],
    execution: Execution,
    description: str,
    pool: Pool = "threads",
) -> Iterator[Result]:
    """Yield `work(shared, job)` in order, from a local `pool` of workers or a Dask cluster.

    Each job gets one BLAS thread, so its result does not depend on how many run beside it.
    """
    workers = min(usable_cpus(execution.nprocs), len(jobs))
    if execution.dask_scheduler:
        results = _on_cluster(work, shared, jobs, execution.dask_scheduler)
    elif workers <= 1:
        for job in progress(jobs, description, len(jobs)):
            with limited_threads(1):
                result = work(shared, job)
            yield result
        return
    elif pool == "forks":
        results = _in_forks(work, shared, jobs, workers)
    elif pool == "threads, then forks" and len(jobs) > 2 * workers:
        results = _in_threads_and_forks(work, shared, jobs, workers)
    else:
        results = _with_joblib(work, shared, jobs, workers, pool)
    try:
        with closing(results):
            yield from progress(results, description, len(jobs))
    except BrokenExecutor as error:
        raise OutOfMemoryError(
            "A worker process was killed, most likely for want of memory. Ask for more, or give a "
            "lower --nprocs, and run the same command again."
        ) from error


def _with_joblib(
    work: Callable[[Any, Job], Result], shared: Any, jobs: Sequence[Job], workers: int, pool: Pool
) -> Generator[Result, None, None]:
    from joblib import Parallel, delayed

    backend: dict[str, Any] = {"backend": "threading"}
    if pool == "processes":
        backend = {"backend": "loky", "initializer": _end_with, "initargs": (os.getpid(),)}
    parallel = Parallel(workers, return_as="generator", batch_size=1, **backend)
    with limited_threads(1):
        results = parallel(delayed(_single_threaded)(work, shared, job) for job in jobs)
        try:
            for result in results:  # noqa: UP028  (yield from would close it, with a warning)
                yield result
        except BaseException:
            with warnings.catch_warnings(action="ignore"):  # joblib counts the cancelled jobs
                results.close()
            raise


def can_fork() -> bool:
    """Whether a copy of this process would work. Another thread could leave a lock held in it."""
    may_have_children = not multiprocessing.current_process().daemon
    has_semaphores = sys.platform == "linux" and os.access("/dev/shm", os.W_OK)
    return has_semaphores and threading.active_count() == 1 and may_have_children


def _in_threads_and_forks(
    work: Callable[[Any, Job], Result], shared: Any, jobs: Sequence[Job], workers: int
) -> Generator[Result, None, None]:
    """The first jobs fill the memos in threads, so that forks inherit what all jobs share."""
    earlier = threading.enumerate()
    start, cpu_start, rest = time.monotonic(), time.process_time(), jobs[workers:]
    yield from _with_joblib(work, shared, jobs[:workers], workers, "threads")
    seconds = time.monotonic() - start
    took_turns = time.process_time() - cpu_start < MIN_BUSY_SHARE * workers * seconds
    for thread in set(threading.enumerate()).difference(earlier):
        if thread.is_alive():
            thread.join(0.1)  # joblib does not wait for its threads, and one would rule out forks
    would_gain = took_turns or len(jobs) >= MANY_JOBS_PER_FORK * workers
    if would_gain and seconds * len(rest) / workers > MIN_SECONDS_FOR_FORKS and can_fork():
        yield from _in_forks(work, shared, rest, workers)
    else:
        yield from _with_joblib(work, shared, rest, workers, "threads")


def _in_forks(
    work: Callable[[Any, Job], Result], shared: Any, jobs: Sequence[Job], workers: int
) -> Generator[Result, None, None]:
    """Forks inherit the study and all that folds have shared, so only results are sent."""
    context, others = multiprocessing.get_context("fork"), multiprocessing.active_children()
    start = os.getpid(), lambda place: work(shared, jobs[place])
    with limited_threads(1), ProcessPoolExecutor(workers, context, _start_fork, start) as executor:
        try:
            futures = [executor.submit(_run_in_fork, place) for place in range(len(jobs))]
            while futures:
                yield futures.pop(0).result()
        except BaseException:
            for fork in set(multiprocessing.active_children()).difference(others):
                fork.kill()
            raise


_work_of_fork: list[Callable[[int], Any]] = []  # empty in the parent


def _start_fork(parent: int, work: Callable[[int], Any]) -> None:
    # The parent answers these signals, and ends its forks.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # a collection would touch, and so copy, every inherited object
    _work_of_fork.append(work)
    _end_with(parent)


def _run_in_fork(place: int) -> Any:
    return _work_of_fork[-1](place)


def _end_with(parent: int) -> None:
    """Run in each worker process, since a parent that is killed cannot end its workers."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _single_threaded(work: Callable[[Any, Job], Result], shared: Any, job: Job) -> Result:
    with limited_threads(1):
        return work(shared, job)


def _on_cluster(
    work: Callable[[Any, Job], Result], shared: Any, jobs: Sequence[Job], address: str
) -> Generator[Result, None, None]:
    payload = pickle.dumps((work, shared))
    # As bytes, so that Dask neither looks inside a job nor rebuilds it.
    packed = [pickle.dumps(job) for job in jobs]
    with _without_dask_logs():
        client = _connect(address)
        try:
            with _blaming_the_cluster(address), warnings.catch_warnings():
                _check_software(client, address)
                # Dask advises scattering, but scattered data die with the worker that holds them.
                warnings.filterwarnings("ignore", "Sending large graph")
                held = client.submit(pickle.loads, payload, pure=False)
                futures = client.map(_on_worker, packed, held=held, pure=False)
            for future in futures:
                with _blaming_the_cluster(address):
                    fault = future.exception()
                    result: Any = None if fault else future.result()
                if fault:
                    raise _explained(fault, address)
                yield result
        finally:
            with suppress(Exception):
                client.close()


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Dask logs a traceback for every broken connection, and we give a message instead."""
    with suppress(ImportError):
        import distributed  # noqa: F401  (it sets its loggers' levels on import)
    names = [name for name in logging.root.manager.loggerDict if name.startswith("distributed")]
    with quiet_logs(*names, "tornado", "asyncio", level=logging.CRITICAL + 1):
        yield


@contextmanager
def _blaming_the_cluster(address: str) -> Iterator[None]:
    """What a client raises for a lost scheduler depends on the moment."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (Exception, asyncio.CancelledError) as error:
        raise ClusterError(
            f"The Dask scheduler at {address} went away ({type(error).__name__}). Start it, and "
            "run the same command again."
        ) from error


def _explained(fault: BaseException, address: str) -> BaseException:
    """A job's own fault, as the user should see it."""
    from distributed import KilledWorker

    if isinstance(fault, FileNotFoundError):
        return MissingInputError(
            f"A Dask worker cannot find {fault.filename}. Every worker must see OUTPUT_DIR at the "
            "same path as this command does."
        )
    if isinstance(fault, KilledWorker):
        return ClusterError(
            f"One job killed several workers of the Dask cluster at {address}. Give each worker "
            "more memory, and run the same command again."
        )
    return fault


def _connect(address: str) -> Any:
    try:
        from distributed import Client, Security
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise UsageError(
            "--dask-scheduler needs Dask. Install this package with its dask extra."
        ) from error
    # A client that fails on either of these two faults hangs when it is closed.
    try:
        get_address_host_port(address)
    except ValueError as error:
        raise UsageError(
            f"--dask-scheduler {address} is no address. Write it as tcp://HOST:PORT."
        ) from error
    if address.startswith("tls:") and not Security().get_connection_args("client")["ssl_context"]:
        raise UsageError(f"{address} needs keys. Set distributed.comm.tls in Dask's configuration.")
    try:
        return Client(address, timeout=DASK_TIMEOUT, set_as_default=False)
    except (Exception, asyncio.CancelledError) as error:
        raise UsageError(
            f"No Dask scheduler answers at {address}. Check --dask-scheduler, and that it runs."
        ) from error


def _check_software(client: Any, address: str) -> None:
    """A worker that cannot import this package never answers a job, so ask it first."""
    if not client.nthreads():
        log.warning("Waiting for a worker to join the Dask cluster at %s.", address)
        client.wait_for_workers(1)
    question = pkgutil.resolve_name, "bids_painpredict:__version__"
    answers = list(client.run(*question, on_error="return").values())
    try:
        answers.append(client.run_on_scheduler(*question))
    except ImportError as error:
        answers.append(error)
    # A worker that has just died answers with an OSError, which does no harm.
    if any(answer != __version__ and not isinstance(answer, OSError) for answer in answers):
        raise UsageError(
            f"The Dask cluster at {address} lacks bids_painpredict {__version__}. Start its "
            "scheduler and workers from the same environment or image as this command."
        )


def _on_worker(job: bytes, held: tuple[Callable[[Any, Any], Result], Any]) -> Result:
    work, shared = held
    # The limit stays: lifting it after one job would change those in the worker's other threads.
    _thread_pools(len(sys.modules)).limit(limits=1)
    return work(shared, pickle.loads(job))
