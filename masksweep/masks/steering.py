"""Bringing a mask to a wanted size, by a penalty that adjusts itself.

The wanted share falls geometrically to the target. After each step all scores shift together, so
that just that share lies above zero. Having to shift down shows that the penalty is too weak, and
it rises. So the penalty, which knows what each unit is worth, does the choosing.
"""

import torch
from torch import Tensor

FIRST_SHARE = 0.5
FALLING = 0.7  # the part of the schedule in which the share falls
SETTLING = 0.5  # the last part of the schedule, in which the learning rate falls
GAIN = 0.3  # the most by which a step changes the penalty's logarithm
SAMPLE = 2**15  # of the weights, from which their share is judged during training
FIRST_PENALTY = 8  # of all the weights together


class Steering:
    def __init__(self, keep: float, owners: Tensor, lr: float) -> None:
        """`owners` has, for each weight that can be kept, the number of the score that it has."""
        self._keep, self._owners, self._lr = keep, owners, lr
        self._sample, size = owners, max(SAMPLE, int(100 / keep))
        if size < len(owners):
            generator = torch.Generator("cpu").manual_seed(0)
            places = torch.randint(len(owners), (size,), generator=generator).sort().values
            self._sample = owners[places.to(owners.device)]
        self.penalty = torch.full((), FIRST_PENALTY / len(owners), device=owners.device)

    def rate(self, progress: float) -> float:
        """It falls at the end, or units near the threshold would go on changing sides."""
        return self._lr * min(1, max((1 - progress) / SETTLING, 0.05))

    def steer(self, scores: Tensor, progress: float) -> None:
        """Call this after each step, with the share of the schedule that is then done."""
        first = max(FIRST_SHARE, self._keep)
        wanted = first * (self._keep / first) ** min(progress / FALLING, 1)
        shift = _threshold(
            scores.index_select(0, self._owners if progress >= 1 else self._sample), wanted
        )
        scores.sub_(shift)
        self.penalty.mul_((shift / self.rate(progress)).clamp_(-1, 1).mul_(GAIN).exp_())


def _threshold(scores: Tensor, share: float) -> Tensor:
    """A value between two scores, with as near to this share above it as can be, but not none."""
    count = min(max(round(share * len(scores)), 1), len(scores))
    edge = scores.topk(count, sorted=False).values.min()
    over, under = scores > edge, scores < edge
    # A neuron or a head has many weights with one score, which all stay or all go.
    stays = (over.sum() + (~under).sum() <= 2 * count) | ~over.any()
    below = scores.where(under, edge - 1).max()
    above = scores.where(over, edge + 1).min()
    return (edge + below.where(stays, above)) / 2
