# Every experiment of Lepori, Serre and Pavlick (2023). It needs a GPU cluster.
# Sizes, patience, SimCLR and the mask grid are the defaults, which are the paper's.
# Each task runs with each model that takes its kind of input.
tasks:
  - inside_contact
  - number_contact
  - inside_number
  - subject_verb_singular
  - subject_verb_plural
  - anaphora_singular
  - anaphora_plural

models:
  - resnet50
  - wide_resnet50
  - resnet50_simclr
  - vit                   # in the paper it never passed the base gate
  - bert_small
  - bert_small_pretrained
  # The replication on sparse base models
  - {name: resnet50_sparse, extends: resnet50, base: {sparsify: true}}
  - {name: bert_small_sparse, extends: bert_small, base: {sparsify: true}}
  - {name: bert_small_pretrained_sparse, extends: bert_small_pretrained, base: {sparsify: true}}

data:
  stimuli: paper          # `balanced` removes the shortcuts of the paper's images

base:                     # searched on the first seed; every seed then trains with the best
  lr: [1e-2, 1e-3, 1e-4, 1e-5]
  batch_size: [32, 64]

masks:
  ablation: zero          # or reinitialise; changing this trains nothing again
