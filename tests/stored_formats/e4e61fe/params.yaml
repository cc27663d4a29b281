# Every option, with its default. Edit this file and run `dvc repro`, or try a value with `dvc exp run -S key=value`.

seed: 0
method: deepall # dsp, or deepall for the detection loss alone
extras: [] # components added to the method: domain_adversary, ema
weights_dir: weights # a file NAME.safetensors in this folder replaces the download of the timm model NAME

data: # see docs/data.md
  root: data/demo # a folder, read in place; make it absolute if it lies outside the project
  classes:      # a list of names, or null for the classes found in data.train
  train: [type1, type2, type3, type4, type5, type6] # labelled domains to train on
  val: [] # labelled domains that choose the score threshold; also scored
  test: [type7] # labelled domains that are only scored
  adapt: [] # domains whose images, never labels, a method may see; dsp and deepall use none

demo: # the generated scenes in data/demo
  images_per_water: 6  # in each of type1 to type6
  test_images: 1  # in type7

scg: # SCG*: restyled views of the training images
  enabled: false
  variant: gain # gain rescales each colour's lowest frequencies; blend adds a random colour cast
  strength: 1.0 # multiplies the random cast or gain
  views: 8 # per image

style_stats:
  encoder: resnet18.tv_in1k # the timm model whose first feature map is measured
  image_size: 64 # every style stage sees images shrunk to a square of this side
  views: 2 # views per image that may become base domains, besides the image itself

base_domains:
  count: 128 # the paper's K

decoder: # AdaIN's decoder
  encoder: resnet18.tv_in1k # the timm model whose first feature map it inverts
  steps: 300

stylize:
  images_per_domain: 25 # a fifth of them are held out from the domain classifier

domain_classifier:
  backbone: resnet18.tv_in1k # the timm model whose first two feature maps it reads
  steps: 800 # fewer steps give softer labels
  lr: 0.001

domain_labels:
  temperature: 4.0 # above 1 softens the labels, below 1 sharpens them

detector: # Faster R-CNN + FPN
  backbone: test_efficientnet.r160_in1k   # a convolutional timm model
  frozen_stride: 4 # the backbone is frozen up to its map of this stride; 0 trains all of it
  long_side: 192 # images are resized, keeping their shape, to fit long_side × short_side
  short_side: 144
  finest_stride: 8 # the pyramid's first level: 4, 8 or 16
  coarsest_stride: 32 # its last: 32 or 64
  fpn_channels: 16
  anchor_scales: [2.0, 4.0] # anchor sides, in strides
  proposals: 200 # kept per image
  rois: 96 # proposals per image that train the box head
  roi_size: 3 # each is pooled to this many cells a side
  head_channels: 32
  min_score: 0.05 # weaker detections are not reported
  nms_iou: 0.5
  max_detections: 100 # per image

train:
  steps: 200  # wins over epochs unless it is null
  epochs: 12
  batch_size: 4
  optimizer: adamw # adamw, or sgd with momentum 0.9
  lr: 0.005
  backbone_lr_factor: 0.3 # the backbone learns at this multiple of lr
  weight_decay: 0.05
  schedule: cosine # cosine, or step for ×0.1 after 8/12 and 11/12 of the run
  warmup_steps: 10
  clip_norm: 10.0 # the largest gradient norm, or null
  flip_probability: 0.5
  view_probability: 0.5 # how often an SCG* view stands in for its image
  precision: fp32 # fp32, bf16, or auto for bf16 where the hardware has it

domain_adversary: # DSP's discriminator
  weight: 0.03 # the paper's λ
  stride: 8 # it reads the backbone's map of this stride

ema: # the `ema` extra saves a moving average of the weights
  horizon: 0.1 # the share of the run that the average spans

evaluate: # see docs/evaluation.md
  protocol: coco # what map50 means: coco, voc07 (11-point) or voc (all-point)
  precision: fp32
