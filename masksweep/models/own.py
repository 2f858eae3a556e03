"""The keys with which a study file gives a model of its own."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from masksweep.core import user_code
from masksweep.core.errors import MasksweepError
from masksweep.core.identity import fingerprint
from masksweep.core.settings import Axis, Section, Text, is_relative
from masksweep.datasets.catalogue import Input
from masksweep.models.catalogue import ModelEntry

# Each source is a family of models, and these keys go with it.
_SOURCES = {
    "huggingface": {"input", "stages", "pooling", "revision", "bos", "dtype"},
    "torchvision": {"stages", "weights"},
    "python": {"input", "stages", "files"},
}
_UNKNOWN_TRIAL_GB = 8  # nothing is known of its size until it has been fetched


class OwnModel(Section):
    huggingface: Text | None = None  # a name on the hub, or a folder
    torchvision: Text | None = None
    python: Text | None = None
    input: Literal["text", "image"] | None = None
    stages: Axis[Text] | None = None
    pooling: Literal["first", "last", "mean", "max"] | None = None
    weights: Text | None = None  # torchvision's name for them, such as DEFAULT
    revision: Text | None = None  # a branch, tag or commit on the hub
    files: Axis[Text] | None = None  # data that a Python model reads
    bos: bool | None = None  # whether prompts start with the beginning-of-text token
    dtype: Literal["float32", "bfloat16", "float16", "stored"] | None = None
    checkpoint: Axis[Text] | None = None  # one file for each base model

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = self.model_dump(include=set(OwnModel.model_fields), exclude_none=True).keys()
        sources = given & _SOURCES.keys()
        if len(sources) > 1:
            raise ValueError("should have only one of `huggingface`, `torchvision` and `python`")
        allowed = {"checkpoint", *sources}.union(*(_SOURCES[source] for source in sources))
        if unused := given - allowed:
            raise ValueError(f"should leave out `{min(unused)}`, which this model does not use")
        return self

    @property
    def is_own(self) -> bool:
        return bool(self.huggingface or self.torchvision or self.python)

    def entry(self, root: Path, kind: Input) -> ModelEntry:
        """`kind` is the input that it takes, unless it says otherwise."""
        [source] = (key for key in _SOURCES if getattr(self, key))
        arguments: dict[str, Any] = {"stages": self.stages}
        locations = {}
        if self.python:
            arguments |= {"python": self.python, "code": user_code.code_digest(self.python, root)}
            locations["root"] = str(root)
            if self.files:
                arguments["files"] = {
                    name: file_digest(root / Path(name).expanduser()) for name in self.files
                }
        elif self.torchvision:
            arguments |= {"model": self.torchvision, "pretrained": self.weights}
        elif files := self._folder_files(root):
            if self.revision:
                raise MasksweepError(f"{self.huggingface} is a folder, so it has no `revision`.")
            content = fingerprint([(file.name, file_digest(file)) for file in files])
            arguments |= {"pooling": self.pooling, "pretrained": content}
            locations["pretrained"] = str(files[0].parent)
        else:
            arguments |= {"pooling": self.pooling, "pretrained": self.huggingface}
            arguments |= {"revision": self.revision} if self.revision else {}
        arguments |= self.model_dump(include={"bos", "dtype"}, exclude_none=True)
        return ModelEntry(
            "image" if self.torchvision else self.input or kind,
            source,
            arguments,
            stages=(),
            parameters=0,
            maskable=0,
            trial_gb=_UNKNOWN_TRIAL_GB,
            # The paper's 1e-5 is for 100 epochs of 9,500 problems, which few tables fill.
            defaults={"base": {"lr": 5e-5 if arguments.get("pretrained") else 1e-3}},
            locations=locations,
        )

    def with_checkpoints(self, entry: ModelEntry, root: Path) -> ModelEntry:
        """A checkpoint is a base model as it stands, unless the study asks for epochs."""
        files = self._checkpoint_files(root)
        checkpoints = {file_digest(file): str(file) for file in files}
        if len(checkpoints) < len(files):
            raise MasksweepError(
                f"Two of the checkpoints {self.checkpoint} are the same. Keep one."
            )
        base = {**entry.defaults.get("base", {}), "epochs": 0, "seeds": list(range(len(files)))}
        defaults = {**entry.defaults, "base": base}
        return replace(
            entry, checkpoints=list(checkpoints.items()), defaults=defaults, simclr=False
        )

    def shipped_files(self, root: Path) -> list[Path]:
        """Those that a job must bring. What is named by an absolute path, it reads in place."""
        named = [
            root / file
            for file in [*(self.checkpoint or ()), *(self.files or ())]
            if is_relative(file)
        ]
        folder = self._folder_files(root) if is_relative(self.huggingface) else []
        return named + folder + self.code_files(root)

    def code_files(self, root: Path) -> list[Path]:
        return user_code.code_files(self.python, root) if self.python else []

    def _checkpoint_files(self, root: Path) -> list[Path]:
        return [root / Path(file).expanduser() for file in self.checkpoint or ()]

    def _folder_files(self, root: Path) -> list[Path]:
        if not self.huggingface:
            return []
        folder = root / Path(self.huggingface).expanduser()
        if (folder / "config.json").is_file():
            return _files_in(folder) + sorted(folder.glob("*Pooling/config.json"))
        if (adapter := folder / "adapter_config.json").is_file():
            base = Path(json.loads(adapter.read_bytes()).get("base_model_name_or_path") or "-")
            return _files_in(folder) + (_files_in(base.resolve()) if base.is_dir() else [])
        if self.huggingface.startswith((".", "/", "~")):
            raise MasksweepError(
                f"{folder} has no config.json. Give a folder from save_pretrained."
            )
        return []


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.is_file())


def file_digest(file: Path) -> str:
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:16]
    except OSError as error:
        raise MasksweepError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
