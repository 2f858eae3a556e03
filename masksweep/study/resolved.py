"""A study with every default filled in, as the run folder records it."""

from pathlib import Path

from masksweep.study.settings import (
    BaseSettings,
    Control,
    DataSettings,
    MaskSettings,
    PretrainSettings,
    Resources,
    Section,
)


class Experiment(Section):
    """One task with one model."""

    task: str  # its name in the tables
    model: str
    builtin_task: str  # differs from `task` where the study `extends` a task under a new name
    builtin_model: str
    subroutines: tuple[str, str]
    data: DataSettings
    pretrain: PretrainSettings
    base: BaseSettings
    masks: MaskSettings


class Study(Section):
    name: str
    experiments: list[Experiment]
    controls: list[Control]
    resources: Resources
    code_files: tuple[Path, ...] = ()  # the user's own Python that workers import
