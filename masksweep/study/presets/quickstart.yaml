# Does a pretrained BERT-Tiny find a subject's number and a verb's in separate weights?
# A few minutes on two CPU cores. A key that you leave out takes the paper's value.
tasks: [subject_verb_singular]
models: [bert_tiny_pretrained]

# Problems in each split. A problem is four sentences, of which one is odd.
data: {train: 1280, mask_train: 640, val: 200, test: 500, partition_val: 200, partition_test: 300}

base:
  seeds: [0, 1, 2]        # a base model for each; the intervals come from these
  lr: [3e-4]              # several values make this a search too
  batch_size: [32]
  epochs: 6
  patience: 3
  gate: 0.9               # a base model under this validation accuracy goes no further

masks:                    # each combination of lr, init, start and penalty is a candidate
  lr: [0.01, 0.003]
  init: [0.05, 0]         # a weight is kept while its score is above zero
  start: [all, last]      # the first layer under the mask
  penalty: [2e-5]         # per kept weight; a short schedule needs far more than the paper's 1e-8
  epochs: 10
  batch_size: 32
  gate: 0.9               # a candidate under this on its mask task is never selected
  repeats: 3              # final runs of each winner, on test data

controls: [random_network, random_mask]
