# The language experiments of Lepori, Serre and Pavlick (2023). They need GPUs.
# Sizes, patience and the mask grid are the defaults, which are the paper's.
tasks: [subject_verb_singular, subject_verb_plural, anaphora_singular, anaphora_plural]

models:
  - bert_small
  - bert_small_pretrained
  # The replication on sparse base models
  - {name: bert_small_sparse, extends: bert_small, base: {sparsify: true}}
  - {name: bert_small_pretrained_sparse, extends: bert_small_pretrained, base: {sparsify: true}}

base:                     # searched on the first seed; every seed then trains with the best
  lr: [1e-2, 1e-3, 1e-4, 1e-5]
  batch_size: [32, 64]

masks:
  ablation: zero          # or reinitialise; changing this trains nothing again
