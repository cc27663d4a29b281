# The DSP paper's setting (its section 3.1). docs/dsp.md lists what the paper leaves open.
data:
  root: data/S-UODAC2020
  classes: [echinus, starfish, holothurian, scallop]
  expected_images: {type1+type2+type3+type4+type5+type6: 4745, type7: 797}
scg:
  variant: blend
style_stats:
  encoder: resnet50.tv_in1k
decoder:
  encoder: resnet50.tv_in1k
domain_labels:
  temperature: 1.0
detector:
  backbone: resnet50.tv_in1k
  long_side: 1333
  short_side: 800
  finest_stride: 4
  coarsest_stride: 64
  fpn_channels: 256
  anchor_scales: [8]
  proposals: 1000
  rois: 512
  roi_size: 7
  head_channels: 1024
train:
  steps: null
  epochs: 12
  batch_size: 4
  optimizer: sgd
  lr: 0.005
  backbone_lr_factor: 1.0
  weight_decay: 0.0001
  schedule: step
  warmup_steps: 500
  clip_norm: null
domain_adversary:
  weight: 0.7
dg_yolo:
  weight: 1.0
ciddg:
  weight: 1.0
evaluate:
  protocol: voc07
  calibration_folds: 0 # AP does not depend on the threshold
