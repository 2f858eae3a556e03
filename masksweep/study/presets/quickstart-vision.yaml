# Does a small ResNet tell "inside" and "in contact" with separate weights?
# About ten minutes on two CPU cores, with no download. `masksweep data inside_contact` shows images.
tasks: [inside_contact]
models: [resnet_tiny]

data:
  image_size: 32
  train: 4000
  mask_train: 1280        # the mask tasks need fewer problems than the base task
  val: 200
  test: 500
  partition_test: 300

base:
  seeds: [3, 4, 5]        # not those that these settings were chosen on
  lr: [2e-3]
  batch_size: [16]
  epochs: 24              # accuracy can rest near 0.75, with one subroutine learned, for a while
  patience: 12

masks:
  lr: [0.01]
  init: [0.1]
  start: [all, last_two]
  penalty: [1e-4, 2e-4]
  epochs: 8
  batch_size: 32
