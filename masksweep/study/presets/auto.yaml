# A search with a fixed penalty, where Optuna tries wide ranges of penalty, rate and init.
# Put your own task and model in place of these two.
tasks: [subject_verb_singular]
models: [bert_tiny_pretrained]

data: {train: 1280, mask_train: 640, val: 200, test: 500, partition_val: 200, partition_test: 300}

base:
  seeds: [0, 1, 2]
  lr: [3e-4]              # a range works here too
  epochs: 6
  patience: 3

masks:
  penalty: {low: 1e-7, high: 1e-3, log: true}
  lr: {low: 1e-3, high: 1e-1, log: true}
  init: {low: -0.05, high: 0.1}
  start: [all]
  trials: 12              # for each base model and subroutine; raising it adds only the new ones
  epochs: 10
  batch_size: 32
