"""A behaviour's subnetwork, to take elsewhere: as MIB's JSON, or as a module."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from masksweep.core.errors import MasksweepError
from masksweep.store.run_folder import RunFolder


@dataclass(frozen=True)
class Circuit:
    """The subnetwork of the seed that did best on validation data. `table` has every unit."""

    units: list[str]
    table: pd.DataFrame = field(repr=False)
    _folder: RunFolder = field(repr=False)
    _id: str = field(repr=False)

    @classmethod
    def of(
        cls, folder: RunFolder, circuits: pd.DataFrame, units: pd.DataFrame, *key: str | None
    ) -> "Circuit":
        found = circuits.dropna(subset=["id", "method"])
        known = found[["subroutine", "task", "model"]].to_numpy().tolist()
        for column, value in zip(("subroutine", "task", "model"), key, strict=True):
            found = found if value is None else found[found[column] == value]
        if len(found) != 1:
            raise MasksweepError(
                f"{len(found)} subnetworks match {key}. As behaviour, task and model, "
                f"there are: {known}."
            )
        table = units.merge(found[["task", "model", "subroutine", "method"]])
        return cls(table.unit[table.selected].tolist(), table, folder, found.id.iloc[0])

    def module(self) -> Any:
        """A torch module that takes prompts, and counterfactuals where it is patched from those."""
        from masksweep.trainables.behaviours.circuit import CircuitModule

        return CircuitModule(self._folder, self._id)

    def save_mib(self, file: str | os.PathLike[str]) -> None:
        """Every node with its score, and the edges among those of the subnetwork."""
        from masksweep.store.tensor_files import header_of

        matches = [re.fullmatch(r"a(\d+)\.h(\d+)|m(\d+)", unit) for unit in self.table.unit]
        if not all(matches):
            raise MasksweepError(
                "MIB's format has heads and MLP blocks, and this subnetwork has other units."
            )
        weights = self._folder.read_record(self._id).provenance["work"]["weights"]
        config = header_of(self._folder.require(f"weights/{weights}.safetensors"))["config"]
        heads = [(int(m[1]), int(m[2])) for m in matches if m and m[1]]
        layers, per_layer = (max(numbers) + 1 for numbers in zip(*heads, strict=True))
        is_parallel = bool(
            config.get("use_parallel_residual") or config.get("parallel_attn")
        ) or config["model_type"] in ("gptj", "phi")
        scored = {
            row.unit: {"score": row.seed_score, "in_graph": bool(row.selected)}
            for row in self.table.itertuples()
        }
        nodes: dict[str, dict[str, Any]] = {"input": {"in_graph": True}}
        depth = {"input": -1.0, "logits": float(layers)}
        for layer in range(layers):
            for name in [*(f"a{layer}.h{head}" for head in range(per_layer)), f"m{layer}"]:
                nodes[name] = scored.get(name, {"in_graph": True})  # a block that had no gate
                depth[name] = layer + 0.5 * (name[0] == "m" and not is_parallel)
        nodes["logits"] = {"in_graph": True}
        kept = [name for name, node in nodes.items() if node["in_graph"]]
        edges = {
            f"{source}->{target}{port}": {"score": 1.0, "in_graph": True}
            for source in kept
            for target in kept
            if depth[source] < depth[target]
            for port in (("<q>", "<k>", "<v>") if target[0] == "a" else ("",))
        }
        width = config.get("hidden_size") or config.get("n_embd") or config.get("dim")
        cfg = {
            "n_layers": layers,
            "n_heads": per_layer,
            "parallel_attn_mlp": is_parallel,
            "d_model": width,
        }
        Path(file).write_text(json.dumps({"cfg": cfg, "nodes": nodes, "edges": edges}, indent=1))
