# A check of the method on two networks whose answer is known. It needs no download.
# planted_modular has a module for each subroutine. planted_entangled computes only their
# conjunction, in shared weights. Both are built and not trained, and each seed builds them anew.
tasks: [planted]
models: [planted_modular, planted_entangled]

data: {train: 640, val: 300, test: 500}

base:
  seeds: [0, 1, 2]

masks:
  lr: [0.03, 0.01]
  init: [0.05]
  start: [all, last_two]  # `last` would mask only the read-out, which both modules share
  penalty: [1e-4]
  epochs: 12
