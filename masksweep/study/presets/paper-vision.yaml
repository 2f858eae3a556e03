# The vision experiments of Lepori, Serre and Pavlick (2023). They need GPUs.
# Sizes, patience, SimCLR and the mask grid are the defaults, which are the paper's.
tasks: [inside_contact, number_contact, inside_number]

models:
  - resnet50
  - wide_resnet50
  - resnet50_simclr
  - vit                   # in the paper it never passed the base gate
  # The replication on sparse base models
  - {name: resnet50_sparse, extends: resnet50, base: {sparsify: true}}

data:
  stimuli: paper          # `balanced` removes the shortcuts of the paper's images

base:                     # searched on the first seed; every seed then trains with the best
  lr: [1e-2, 1e-3, 1e-4, 1e-5]
  batch_size: [32, 64]

masks:
  ablation: zero          # or reinitialise; changing this trains nothing again
