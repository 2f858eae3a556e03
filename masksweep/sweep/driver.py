"""Running a study from start to finish."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from masksweep.analysis.results import Results, load
from masksweep.analysis.wording import counted
from masksweep.core import user_code
from masksweep.core.errors import StoreError
from masksweep.store.lease import Lease
from masksweep.store.recovery import recover
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Study
from masksweep.study.stored import write_study
from masksweep.sweep.engine.ledger import Ledger
from masksweep.sweep.engine.spare_seeds import with_needed_spares
from masksweep.sweep.engine.watcher import CHECKS_PASSED, Watcher
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.plan import Forecast
from masksweep.sweep.ray.placement import Placement

STORE_PATIENCE = 45.0  # seconds for which a store may be full or away before the run stops
NO_RAY = "none"

# Runs a ledger's trials until its plan is complete, or the function that it keeps calling raises.
Engine = Callable[[Ledger, Callable[[], None]], None]


class _Interrupted(Exception):
    """Tune releases its workers after an Exception, but not after a KeyboardInterrupt."""


def run_study(
    study: Study, folder: RunFolder, address: str | None, watcher: Watcher, report: bool
) -> tuple[Results, str | None]:
    """Run or resume a study. It returns the results, and the address of any report."""
    folder.create()
    folder.patience = STORE_PATIENCE
    with Lease(folder) as lease:
        _sweep(study, folder, lease, address, watcher)
        results, page = load(folder.location), None
        if report:
            from masksweep.analysis.report.page import write_report  # matplotlib is slow to import

            page = write_report(results, folder)
    return results, page


def _sweep(
    study: Study, folder: RunFolder, lease: Lease, address: str | None, watcher: Watcher
) -> None:
    records, intact, lost = recover(folder)
    if lost:
        watcher.say(f"Damaged or missing files make {counted(lost, 'trial')} run again.")
    inputs = Inputs(folder, intact)
    study = with_needed_spares(study, inputs, records)
    with ExitStack() as stack:
        if Forecast.of(study, inputs, records).to_do:  # a finished study starts no Ray
            engine = stack.enter_context(_engine(study, folder, lease, address, watcher))
        watcher.say(CHECKS_PASSED)
        stack.enter_context(user_code.trusting(study.code.root if study.code else None))
        inputs.prepare(folder, watcher.say)
        ledger = Ledger(study, folder, inputs, records, watcher)
        lease.check()
        ledger.publish("running")
        write_study(folder, study, inputs.commits())
        try:
            if not ledger.plan.complete:
                _train(ledger, engine, lease, watcher)
        except BaseException:
            folder.patience = 0
            watcher.say("Stopping. Finished work is kept, and the same command does the rest.")
            if lease.held:
                with suppress(StoreError):
                    ledger.publish("stopped")
            raise
        ledger.publish("finished")


@contextmanager
def _engine(
    study: Study, folder: RunFolder, lease: Lease, address: str | None, watcher: Watcher
) -> Iterator[Engine]:
    if address == NO_RAY:
        from masksweep.sweep.engine import inline

        yield partial(inline.run_trials, device=inline.choose_device(study.resources, watcher.say))
        return
    from masksweep.sweep.ray import cluster, nodes, tuner

    with cluster.connected(address, study.code.files if study.code else (), watcher.say) as is_own:
        shapes = nodes.shapes(may_scale=not is_own)
        Placement(study, shapes)  # its refusals come at once
        placement = Placement(study, nodes.inspected(shapes, study, folder, lease.name, is_own))
        watcher.say(placement.summary())
        yield partial(tuner.run_trials, placement=placement, lease=lease.name, say=watcher.say)


def _train(ledger: Ledger, engine: Engine, lease: Lease, watcher: Watcher) -> None:
    def tick() -> None:
        if stop.is_set():
            raise _Interrupted
        lease.check()
        ledger.publish_if_due()
        watcher.update(ledger.progress)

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
