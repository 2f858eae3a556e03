"""The Tune trainable: a thin shell around `Trial`, reused from one trial to the next."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from masksweep.core import user_code
from masksweep.core.errors import FatalError
from masksweep.core.settings import Resources
from masksweep.core.work import Work
from masksweep.store.node_cache import NodeCache
from masksweep.store.records import History, Record, epochs_in
from masksweep.store.run_folder import RunFolder
from masksweep.sweep.method.pruning import Rule
from masksweep.sweep.ray.bundle import arrived
from masksweep.sweep.ray.nodes import check_fit
from masksweep.sweep.ray.placement import Share

if TYPE_CHECKING:
    from masksweep.trainables.trial import Trial
    from masksweep.trainables.workspace import Workspace

_REPORT_SECONDS = 2.0  # a worker is idle while Tune answers a report, so short epochs share one


@dataclass(frozen=True)
class Assignment:
    label: str
    work: Work = field(repr=False)
    pruning_rule: Rule = field(repr=False)
    share: Share = field(repr=False)
    libraries: dict[str, str | None] = field(repr=False)  # the driver's
    location: str = field(repr=False)
    lease: str = field(repr=False)
    store_patience: float | None = field(repr=False)
    resources: Resources = field(repr=False)
    code: Path | None = field(repr=False)


@dataclass(frozen=True)
class Report:
    history: History = field(default_factory=dict)
    seconds: float = 0.0
    record: Record | None = None
    fatal_error: str | None = None


def cache_directory() -> Path:
    """This node's own, inside the folder that Ray keeps for the life of the cluster."""
    session = ray._private.worker._global_node.get_session_dir_path()
    return Path(session, "masksweep", ray.get_runtime_context().get_node_id()[:16])


class Worker(tune.Trainable):
    _workspace: "Workspace | None" = None

    def setup(self, config: dict[str, Any]) -> None:
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self._assignment: Assignment = config["assignment"]
        self._trial: Trial | None = None
        return True

    def step(self) -> dict[str, Any]:
        """An epoch or more. Checkpoints go to the run folder, so Tune's own are never used."""
        try:
            self._trial = trial = self._trial or self._begin()
            record = self._run_until_report(trial)
        except FatalError as error:
            self._trial = None
            return {"report": Report(fatal_error=str(error)), "done": True}
        if record:
            self._trial = None
        return {"report": Report(trial.history, trial.seconds, record), "done": bool(record)}

    def _run_until_report(self, trial: "Trial") -> Record | None:
        """The scheduler sees every epoch at which it would prune, however fast this worker is."""
        assignment, due = self._assignment, time.monotonic() + _REPORT_SECONDS
        while True:
            # The dashboard shows a worker's process title. An actor's name is fixed at its start.
            epoch = epochs_in(trial.history) + 1
            ray._raylet.setproctitle(f"ray::{assignment.label}, epoch {epoch}")
            record = trial.step()
            if record or assignment.pruning_rule(trial.history) or time.monotonic() >= due:
                return record

    def _begin(self) -> "Trial":
        # Imported here, because the driver imports this file and has no use for torch.
        from masksweep.trainables.devices import claim_gpu
        from masksweep.trainables.trial import Trial
        from masksweep.trainables.workspace import Workspace, prepare_process

        assignment = self._assignment
        print(assignment.label, flush=True)  # for the actor's log in the dashboard
        if self._workspace is None:
            check_fit(
                assignment.location,
                assignment.lease,
                assignment.libraries,
                assignment.store_patience,
            )
            user_code.trusted_root = assignment.code and arrived(assignment.code)
            prepare_process(assignment.share.threads)
            gpus = 0 if assignment.resources.pretend_gpus else assignment.share.gpus
            self._workspace = Workspace(
                RunFolder(assignment.location, assignment.store_patience),
                NodeCache(cache_directory(), assignment.resources.cache_gb),
                device=claim_gpu(gpus) if gpus else "cpu",
                node=ray.get_runtime_context().get_node_id()[:8],
            )
        return Trial(assignment.work, self._workspace, assignment.resources)
