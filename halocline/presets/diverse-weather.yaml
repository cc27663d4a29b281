# The DSP paper's Tables 2 and 3 (its section 3.2): sunny days to clear nights and to fog. See docs/benchmarks.md.
data:
  root: data/diverse-weather
  classes: [bus, bike, car, motor, person, rider, truck]
  train: [daytime_clear/train]
  test: [night_sunny/train, daytime_foggy/train] # the benchmark scores each target on its train.txt
  expected_images:
    daytime_clear/train: 19395
    daytime_clear/test: 8313
    night_sunny/train: 26158
    daytime_foggy/train: 3775
    dusk_rainy/train: 3501
    night_rainy/train: 2494
scg:
  variant: blend
style_stats:
  encoder: resnet50.tv_in1k
decoder:
  encoder: resnet50.tv_in1k
domain_classifier:
  steps: 200
domain_labels:
  temperature: 1.0
detector:
  backbone: resnet101.tv_in1k
  long_side: 8192
  short_side: 600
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
  epochs: 10
  batch_size: 4
  optimizer: sgd
  lr: 0.0025
  backbone_lr_factor: 1.0
  weight_decay: 0.0001
  schedule: step
  warmup_steps: 500
  clip_norm: null
domain_adversary:
  weight: 0.7
evaluate:
  protocol: voc07
