"""Problems drawn per second of CPU time, for each image task.

Usage: python -m benchmarks.data_generation [--image-size 128] [--problems 300]
"""

import argparse
import time
from typing import get_args

from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import TASKS
from masksweep.datasets.problems import Dataset, ProblemSet


def problems_per_second(problems: ProblemSet) -> float:
    next(problems.generate())  # imports are not part of the rate
    start = time.process_time()
    count = sum(1 for _ in problems.generate())
    return count / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-size", type=int, default=128)
    parser.add_argument("--problems", type=int, default=300, help="of each dataset")
    arguments = parser.parse_args()
    sizes = {"test": arguments.problems, "partition_test": arguments.problems}

    datasets = get_args(Dataset)
    print(f"{'task':16}{'stimuli':10}" + "".join(f"{dataset:>13}" for dataset in datasets))
    for task in (name for name, entry in TASKS.items() if entry.input == "image"):
        for stimuli in ("balanced", "paper"):
            data = DataSettings(image_size=arguments.image_size, stimuli=stimuli, **sizes)
            rates = [problems_per_second(ProblemSet(task, data, name, "test")) for name in datasets]
            print(f"{task:16}{stimuli:10}" + "".join(f"{rate:13.0f}" for rate in rates))


if __name__ == "__main__":
    main()
