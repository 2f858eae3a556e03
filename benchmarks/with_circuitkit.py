"""CircuitKit's seconds for a prompt of GPT-2. benchmarks.behaviours runs this file.

CircuitKit pins other versions than masksweep, so this runs in an environment of its own. It reads
rows of prompt, counterfactual, and the right and the wrong token as JSON, and prints its times.
"""

import json
import sys
import time

import circuitkit  # noqa: F401 - it must come before transformer_lens
import torch
from circuitkit.backends.eap.attribute_node import attribute_node
from circuitkit.backends.eap.evaluate import evaluate_graph
from circuitkit.backends.eap.graph import Graph
from transformer_lens import HookedTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, BATCH, STEPS = "openai-community/gpt2", 8, 5


def metric(logits, clean_logits, lengths, answers):
    picked = logits[torch.arange(len(logits)), lengths - 1].gather(1, answers)
    return picked[:, 0] - picked[:, 1]


def main() -> None:
    torch.set_flush_denormal(True)
    rows = json.load(sys.stdin)
    parts = (zip(*rows[first : first + BATCH], strict=True) for first in range(0, len(rows), BATCH))
    batches = [(list(clean), list(other), torch.tensor(answers)) for clean, other, answers in parts]
    model = HookedTransformer.from_pretrained(
        "gpt2",
        hf_model=AutoModelForCausalLM.from_pretrained(NAME),
        tokenizer=AutoTokenizer.from_pretrained(NAME),
        device="cpu",
    )
    model.cfg.use_attn_result = model.cfg.use_split_qkv_input = model.cfg.use_hook_mlp_in = True
    graph, seconds = Graph.from_model(model, node_scores=True), {}
    for chosen in (batches[:1], batches):  # the first warms up
        started = time.perf_counter()
        attribute_node(
            model,
            graph,
            chosen,
            lambda *given: metric(*given).mean(),
            "EAP-IG-inputs",
            ig_steps=STEPS,
            quiet=True,
        )
        seconds["gradient"] = (time.perf_counter() - started) / len(rows) / STEPS
        graph.apply_topn(24, level="node")
        started = time.perf_counter()
        evaluate_graph(model, graph, chosen, metric, quiet=True)
        seconds["evaluation"] = (time.perf_counter() - started) / len(rows)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
