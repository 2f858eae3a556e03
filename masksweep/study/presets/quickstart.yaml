# Does a pretrained BERT-Tiny find a subject's number and a verb's in separate weights?
# It takes a few minutes on two CPU cores. A study needs only these two keys.
tasks: [subject_verb_singular]
models: [bert_tiny_pretrained]

# These are the main defaults. Remove a line's # to change it.
#base:
#  seeds: [0, 1, 2, 3, 4]   # a base model for each; the intervals come from these
#  spare_seeds: [5, 6, 7, 8, 9]   # these follow only if a verdict is still open
#  lr: [1e-4, 4e-4]         # tried briefly on the first seed
#  gate: 0.9                # a base model under this validation accuracy goes no further
#masks:
#  keep: [0.05, 0.0125, 0.003, 0.0002]   # a candidate for each share of the weights
#  refinements: 4           # then up to this many more, chosen from the scores so far
#  steps: 60
#  gate: 0.9                # a candidate under this on its mask task is never selected
#  repeats: 2               # final runs of each winner, on test data
#controls: [random_network, random_mask, random_damage]
