"""GPT-2's behaviours: the time for a prompt beside the stock model with hooks, and the heads found.

python -m benchmarks.behaviours runs/gpt2      # the folder of `masksweep run gpt2`

With `--circuitkit PYTHON`, the interpreter of an environment that has it, CircuitKit is timed too.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import typer
from scipy.stats import mannwhitneyu
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

import masksweep
from masksweep.models.gates import Gates
from masksweep.store.node_cache import NodeCache
from masksweep.store.run_folder import RunFolder
from masksweep.trainables.behaviours.feed import BehaviourFeed
from masksweep.trainables.behaviours.rig import Rig
from masksweep.trainables.workspace import Workspace, prepare_process

# As layer.head, from Wang et al. (2022) and Hanna et al. (2023).
PUBLISHED = {
    "names": "9.9 10.0 9.6 10.10 10.6 10.2 10.1 11.2 9.7 9.0 11.9 10.7 11.10 7.3 7.9 8.6 8.10 "
    "5.5 5.8 5.9 6.9 0.1 0.10 3.0 2.2 4.11",
    "years": "5.1 5.5 6.1 6.9 7.10 8.8 8.11 9.1 0.1 0.3 0.5",
}
PROMPTS, BATCH, PASSES = 96, 8, 16  # a default study goes over each prompt more often than that


def time_circuitkit(python: str, feed: BehaviourFeed) -> dict[str, float]:
    text = Tokenizer.from_str(feed.subject.blueprint["tokenizer"]).decode
    rows = [
        (text(e.prompt[1:]), text(e.counterfactual[1:]), e.right[0] + e.wrong[0])
        for e in feed.examples[: 2 * BATCH]
    ]
    command = [python, str(Path(__file__).with_name("with_circuitkit.py"))]
    output = subprocess.check_output(command, input=json.dumps(rows), text=True)
    return json.loads(output.splitlines()[-1])


def main(out: str, circuitkit: str | None = None) -> None:
    prepare_process(torch.get_num_threads())
    results, folder = masksweep.load(out), RunFolder(out)
    heads = results.units[results.units.unit.str.startswith("a")]
    for (name, method), rows in heads.groupby(["subroutine", "method"]):
        known = rows.unit.isin([f"a{head.replace('.', '.h')}" for head in PUBLISHED[name].split()])
        merit = rows.score.abs() if method == "integrated_gradients" else rows.score
        area = mannwhitneyu(merit[known], merit[~known]).statistic / known.sum() / (~known).sum()
        print(f"{name}, {method}: AUC {area:.3f}")

    work = folder.read_record(results.circuits.set_index("subroutine").id["names"]).provenance[
        "work"
    ]
    with tempfile.TemporaryDirectory() as scratch:
        rig = Rig(Workspace(folder, NodeCache(Path(scratch), 2)), work["weights"], work["unit"])
        started = time.perf_counter()
        feed = rig.feed(work["behaviours"][0], "train")
        caching = (time.perf_counter() - started) / len(feed) / PASSES
        # The peer gets the model as transformers builds it.
        stock = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").requires_grad_(False)
        hooks = Gates(stock, work["unit"])
        gates = torch.full((rig.gates.count,), 0.5, requires_grad=True)

        def with_hooks(rows: np.ndarray) -> torch.Tensor:
            examples = [feed.examples[n] for n in rows]
            with torch.no_grad():
                others = rig.subject.inputs([example.counterfactual for example in examples])
                replacements = hooks.record(lambda: stock.base_model(**others))
            with hooks.applied(gates, replacements):
                logits = stock(
                    **rig.subject.inputs([example.prompt for example in examples])
                ).logits
            last = logits[np.arange(len(rows)), [len(example.prompt) - 1 for example in examples]]
            picked = last.gather(
                1, torch.tensor([e.right[0][:1] + e.wrong[0][:1] for e in examples])
            )
            return picked[:, 0] - picked[:, 1]

        contenders = {
            "masksweep": lambda rows: feed.score(rows, gates),
            "stock, with hooks": with_hooks,
        }
        theirs = time_circuitkit(circuitkit, feed) if circuitkit else {}
        for job in ("gradient", "evaluation"):
            seconds = {}
            for name, score in contenders.items():
                score(np.arange(BATCH)).sum().backward()  # to warm up
                started = time.perf_counter()
                with torch.set_grad_enabled(job == "gradient"):
                    for rows in np.arange(PROMPTS).reshape(-1, BATCH if job == "gradient" else 48):
                        total = score(rows).sum()
                        if job == "gradient":
                            total.backward()
                seconds[name] = (time.perf_counter() - started) / PROMPTS + caching * (
                    name == "masksweep"
                )
            seconds |= {"CircuitKit": theirs[job]} if theirs else {}
            for name, each in seconds.items():
                print(
                    f"A prompt's {job}, {name}: {1000 * each:.1f} ms, ratio "
                    f"{each / seconds['masksweep']:.1f}"
                )


if __name__ == "__main__":
    typer.run(main)
