# The MEAA paper's Table 1, Cityscapes to Foggy Cityscapes, with the settings of its authors' code. See docs/benchmarks.md.
method: meaa
data:
  root: data/cityscapes
  target_root: data/foggy-cityscapes
  classes: [person, rider, car, truck, bus, train, motorcycle, bicycle]
  train: [cityscapes_train]
  adapt: [foggy_train]
  test: [foggy_val]
  expected_images: {cityscapes_train: 2975, foggy_train: 2975, foggy_val: 500}
scg:
  enabled: false
detector:
  architecture: faster_rcnn_single
  backbone: vgg16.tv_in1k
  frozen_stride: 2
  long_side: 8192 # the short side alone sets the size
  short_side: 600
  fpn_channels: 512 # the RPN's width
  anchor_scales: [8, 16, 32]
  proposals: 300
  rois: 256
  roi_size: 7
  min_score: 0.0
  nms_iou: 0.3
train:
  steps: 70000
  batch_size: 1
  optimizer: sgd
  lr: 0.001
  backbone_lr_factor: 1.0
  weight_decay: 0.0005
  schedule: late_step
  warmup_steps: 0
  clip_norm: null
da_faster:
  weight: 0.1
swda:
  weight: 1.0
  context: true
maf:
  weight: 1.0
scda:
  weight: 0.1
dd_mrl:
  weight: 0.1
htcn:
  weight: 1.0
icr_ccr:
  weight: 1.0
wst_bsr:
  weight: 1.0
meaa:
  variant: code
  weight: 1.0
evaluate:
  protocol: voc07
