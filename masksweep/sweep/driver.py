"""Running a study from start to finish."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from masksweep import user_code
from masksweep.errors import StoreError
from masksweep.results import Results, load
from masksweep.store.lease import Lease
from masksweep.store.run_folder import RunFolder
from masksweep.study.loading import StudySource, default_out, load_study
from masksweep.study.resolved import Study
from masksweep.sweep.display import CHECKS_PASSED, Display
from masksweep.sweep.inputs import Inputs
from masksweep.sweep.ledger import Ledger
from masksweep.sweep.placement import Placement
from masksweep.sweep.plan import Forecast
from masksweep.sweep.summary import print_answer

STORE_PATIENCE = 45.0  # seconds for which a store may be full or away before the run stops
NO_RAY = "none"

# Runs a ledger's trials until its plan is complete, or the function that it keeps calling raises.
Engine = Callable[[Ledger, Callable[[], None]], None]


class _Interrupted(Exception):
    """Tune releases its workers after an Exception, but not after a KeyboardInterrupt."""


def run(
    study: StudySource,
    out: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    quiet: bool = False,
    report: bool = True,
) -> Results:
    """Run or resume a study: a preset's name, a YAML file or a mapping.

    `overrides` are dotted keys, such as {"masks.lr": [0.01]}. `address` is a Ray cluster's, or
    "none" to run in this process without Ray. Trials that fail do not raise;
    `results.progress.failures` lists them, and the next call retries them.
    """
    resolved = load_study(study, overrides)
    folder = RunFolder(default_out(resolved) if out is None else out)
    return run_study(resolved, folder, address, quiet, report)


def run_study(
    study: Study, folder: RunFolder, address: str | None, quiet: bool, report: bool
) -> Results:
    folder.create()
    folder.patience = STORE_PATIENCE
    with Lease(folder) as lease:
        with Display(study.name, quiet) as display:
            _sweep(study, folder, lease, address, display)
        results, page = load(folder.location), None
        if report:
            from masksweep.analysis.report import write_report  # matplotlib is slow to import

            page = write_report(results, folder)
    if not quiet:
        print_answer(results, page)
    return results


def _sweep(
    study: Study, folder: RunFolder, lease: Lease, address: str | None, display: Display
) -> None:
    folder.clear_leftovers()
    inputs, records = Inputs(folder), folder.read_records()
    with ExitStack() as stack:
        if Forecast.of(study, inputs, records).to_do:  # a finished study starts no Ray
            engine = stack.enter_context(_engine(study, folder, lease, address, display))
        display.say(CHECKS_PASSED)
        stack.enter_context(user_code.trusting(study.code.root if study.code else None))
        inputs.prepare(folder, display.say)
        ledger = Ledger(study, folder, inputs, records, display.announce)
        lease.check()
        ledger.publish("running")
        folder.write_study(study)
        try:
            if not ledger.plan.complete:
                _train(ledger, engine, lease, display)
        except BaseException:
            folder.patience = 0
            display.say("Stopping. Finished work is kept, and the same command does the rest.")
            if lease.held:
                with suppress(StoreError):
                    ledger.publish("stopped")
            raise
        ledger.publish("finished")


@contextmanager
def _engine(
    study: Study, folder: RunFolder, lease: Lease, address: str | None, display: Display
) -> Iterator[Engine]:
    if address == NO_RAY:
        from masksweep.sweep import inline

        yield inline.run_trials
        return
    from masksweep.sweep import cluster, tuner

    with cluster.connected(address, study.code.files if study.code else (), display.say) as is_own:
        placement = Placement(study, cluster.node_shapes(may_scale=not is_own))
        if not is_own:
            cluster.check_storage(folder.location, lease.name)
        yield partial(tuner.run_trials, placement=placement, lease=lease.name)


def _train(ledger: Ledger, engine: Engine, lease: Lease, display: Display) -> None:
    def tick() -> None:
        if stop.is_set():
            raise _Interrupted
        lease.check()
        ledger.publish_if_due()
        display.update(ledger.progress)

    try:
        with _noting_signals() as stop:
            engine(ledger, tick)
    except _Interrupted:
        raise KeyboardInterrupt from None


@contextmanager
def _noting_signals() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event, and a second interrupts at once."""
    stop = threading.Event()

    def note(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    in_main = threading.current_thread() is threading.main_thread()
    before = {s: signal.signal(s, note) for s in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
