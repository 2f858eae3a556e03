"""`masksweep.run`: a study, with its progress, its report and its answer."""

import os
from collections.abc import Mapping
from typing import Any

from masksweep.analysis.results import Results
from masksweep.analysis.wording import base_model_count
from masksweep.cli.display import Display
from masksweep.cli.summary import print_answer
from masksweep.store.run_folder import RunFolder
from masksweep.study.loading import StudySource, default_out, load_study
from masksweep.sweep.driver import run_study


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
    with Display(resolved.name, quiet) as display:
        for seeds in {
            tuple(e.base.seeds)
            for e in resolved.experiments
            if len(e.base.seeds) == 1 and e.base.seeds[0]
        }:
            display.say(f"This study has {base_model_count(list(seeds))}.")
        results, page = run_study(resolved, folder, address, display, report)
    if not quiet:
        print_answer(results, page)
    return results
