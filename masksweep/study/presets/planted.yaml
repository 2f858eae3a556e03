# A check of the method on four networks whose answer is known. It needs no download.
# All are built and not trained, and each seed builds them anew.
tasks: [planted]
models:
  - planted_modular       # a module for each subroutine
  - planted_entangled     # only their conjunction, in shared weights
  - planted_fragile       # random damage breaks the first subroutine, and no mask removes the second
  # No subnetwork's removal matters, but the first subroutine always scores lower
  - {name: planted_uneven, masks: {gate: 0.8}}

data: {train: 640, val: 300, test: 500}

base:
  seeds: [0, 1, 2]

masks:
  lr: [0.03, 0.01]
  init: [0.05]
  start: [all, last_two]  # `last` would mask only the read-out, which both modules share
  penalty: [1e-4]
  epochs: 12
