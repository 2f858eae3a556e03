"""The controls that a study can ask for."""

from typing import Annotated

from masksweep.core.settings import one_of

# Each one's name in a study file, and in the `control` column of the runs.
CONTROLS = {
    "random_network": "random",
    "random_mask": "random_mask",
    "complement_mask": "complement_mask",
    "random_damage": "random_damage",
}
Control = Annotated[str, one_of(CONTROLS)]
