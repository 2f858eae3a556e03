"""The commands. Each imports what it needs, so that `--help` answers at once."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from masksweep.core.errors import MasksweepError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Study = Annotated[str, typer.Argument(metavar="STUDY", help="A preset's name or a YAML file.")]
Directory = Annotated[
    str, typer.Argument(metavar="DIR", help="A run folder, its URI, or its study file.")
]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="The run folder or URI. [default: runs/NAME]")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in 'masks.lr=[0.01]'."),
]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"masksweep {sys.modules['masksweep'].__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Find out whether a neural network solves a task in separable parts."""


@app.command()
def run(
    study: Study,
    out: Out = None,
    assignments: Assignments = None,
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster, as HOST:PORT or auto; none for no Ray.")
    ] = None,
) -> None:
    """Run or resume a study."""
    from masksweep.cli import running
    from masksweep.study.loading import parse_overrides

    results = running.run(study, out, overrides=parse_overrides(assignments or ()), address=address)
    if results.progress and results.progress.failures:
        raise typer.Exit(1)


@app.command()
def plan(
    study: Study,
    out: Out = None,
    assignments: Assignments = None,
    time: Annotated[
        bool, typer.Option("--time", help="Time a few steps here, and estimate hours and memory.")
    ] = False,
) -> None:
    """Check a study, and show its trials, what is done, and the disk it needs."""
    from masksweep.cli import planning
    from masksweep.study.loading import parse_overrides

    planning.plan(study, out, overrides=parse_overrides(assignments or ()), time=time)


@app.command()
def init(preset: Annotated[str, typer.Argument(help="Such as quickstart or paper.")]) -> None:
    """Print a commented study file to start from."""
    from masksweep.study.loading import preset_text

    print(preset_text(preset), end="")


@app.command()
def status(directory: Directory) -> None:
    """Show a study's progress, leaders and failures, also while it runs."""
    from masksweep.analysis.results import load
    from masksweep.cli.summary import print_status

    print_status(load(directory))


@app.command()
def report(
    directory: Directory,
    all_figures: Annotated[
        bool, typer.Option("--all-figures", help="In a large study, draw every experiment.")
    ] = False,
) -> None:
    """Write DIR/report.html and the figures."""
    from masksweep.analysis.report.page import write_report
    from masksweep.analysis.results import load
    from masksweep.store.folder import Folder

    results = load(directory)
    print(write_report(results, Folder(results.location or directory), all_figures))


@app.command()
def data(
    task: Annotated[
        str, typer.Argument(help="Such as inside_contact, or a study file for its first task.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The sheet of images. [default: TASK.png]")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Show a task's sample problems, and check it for shortcuts."""
    from masksweep.cli.preview import preview, preview_behaviours
    from masksweep.study.loading import experiment_with, parse_overrides

    found = experiment_with(task, parse_overrides(assignments or ()))
    if found.circuits:
        preview_behaviours(found.task_entry, found.data)
        return
    preview(found.builtin_task or found.task, found.data, out, found.own_task)


@app.command()
def submit(
    study: Study,
    address: Annotated[str, typer.Option(metavar="URL", help="The Ray dashboard's address.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A shared folder, or a URI.")],
    assignments: Assignments = None,
) -> None:
    """Start a study as a Ray job that outlives this shell."""
    from masksweep.sweep.ray import submission

    submission.submit(study, address.rstrip("/"), out, assignments or [], print)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except MasksweepError as error:
        sys.exit(f"Error: {error}")
