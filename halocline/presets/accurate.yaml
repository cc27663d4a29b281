# A DINOv2 detector, for a GPU. `labeller` in params.yaml has the same values.
only: [method, extras, scg, augmentation, zoom, mosaic, weather, detector, train]
method: deepall
extras: [mosaic, weather]
detector:
  backbone: vit_small_patch14_dinov2.lvd142m
  long_side: 640
  short_side: 640
  fpn_channels: 128
  anchor_scales: [2.0, 3.0, 4.5]
  proposals: 300
  rois: 128
  roi_size: 7
  head_channels: 512
  min_score: 0.01
train:
  steps: 2000
  lr: 0.0005
  backbone_lr_factor: 0.1
  weight_decay: 0.01
  warmup_steps: 100
