# `accurate` for a CPU: the transformer is frozen, the images are smaller, and the heads are the small detector's.
only: [method, extras, scg, augmentation, zoom, mosaic, weather, detector, train]
method: deepall
extras: [mosaic, weather]
detector:
  backbone: vit_small_patch14_dinov2.lvd142m
  frozen_stride: 32
  long_side: 512
  short_side: 384
  anchor_scales: [2.0, 3.0, 4.5]
  min_score: 0.01
train:
  steps: 1500
  weight_decay: 0.01
