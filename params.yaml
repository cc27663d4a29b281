# Every option, with its default. Edit this file and run `dvc repro`, or try a value with `dvc exp run -S key=value`.

seed: 0
method: dsp # or deepall, meaa, or a baseline of their papers; see docs/methods.md
extras: [] # components added to the method, such as zoom; see docs/methods.md
weights_dir: weights # a file NAME.safetensors in this directory replaces the download of the timm model NAME

data: # see docs/data.md
  root: data/demo # read in place; absolute if outside the project. If data/demo does not exist, scenes are generated there
  target_root: data/none # a second directory that contains the adapt and test domains; data/none if they are in root
  classes: null # a list of names, or null for the classes found in data.train
  train: [type1, type2, type3, type4, type5, type6] # labelled domains to train on
  val: [] # labelled domains that choose the score threshold; also scored
  test: [type7] # labelled domains that are only scored
  adapt: [] # domains whose images, never labels, a method may see; dsp and deepall use none
  unlabelled_as_empty: false # an image without a label file or row: true if it has no objects, false to omit and list it
  splits: splits # a file NAME.csv in this directory, with the columns image,domain, defines the domain NAME
  rename: [] # pairs of class names: [[urchin, echinus], [weed, null]] renames or merges the first and drops the second
  expected_images: [] # pairs such as [[type7, 797]]: a warning says when a domain has another number of images

demo: # the generated scenes in data/demo
  images_per_water: 50 # in each of type1 to type6
  test_images: 80 # in type7

scg: # SCG*: restyled views of the training images
  enabled: true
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

detector:
  architecture: faster_rcnn # with an FPN; or faster_rcnn_single, cascade_rcnn, retinanet, atss, rtmdet
  backbone: mobilenetv3_large_100.ra_in1k # a timm model: one with feature maps, or a vision transformer
  frozen_stride: 4 # the backbone is frozen up to its map of this stride; 0 trains all of it, and 32 none
  long_side: 384 # images are resized, keeping their shape, to fit long_side × short_side
  short_side: 288
  finest_stride: 8 # the pyramid's first level: 4, 8 or 16
  coarsest_stride: 32 # its last: 32 or 64
  fpn_channels: 64
  anchor_scales: [2.0, 4.0] # anchor sides, in strides
  proposals: 200 # kept per image
  rois: 96 # proposals per image that train the box head
  roi_size: 5 # each is pooled to this many cells a side
  head_channels: 256
  min_score: 0.05 # weaker detections are not reported
  nms_iou: 0.5
  max_detections: 100 # per image

train:
  steps: 1000 # wins over epochs unless it is null
  epochs: 12
  batch_size: 4
  optimizer: adamw # adamw, or sgd with momentum 0.9
  lr: 0.001
  backbone_lr_factor: 0.3 # the backbone learns at this multiple of lr
  layer_decay: 0.8 # in a vision transformer, each block learns at this multiple of the next block's rate
  weight_decay: 0.05
  schedule: cosine # cosine; step for ×0.1 after 8/12 and 11/12 of the run; late_step for ×0.1 after 5/7
  warmup_steps: 50
  clip_norm: 10.0 # the largest gradient norm, or null
  flip_probability: 0.5
  view_probability: 0.5 # how often an SCG* view stands in for its image
  precision: auto # fp32, bf16, or auto for bf16 where it is faster
  init_from: null # a model file to fine-tune, whose architecture and layers are kept; see docs/new-site.md
  new_share: 0.5 # with init_from, the least share of each batch that comes from domains new to that model

domain_adversary: # the discriminator of dsp, dann and els
  weight: 0.03 # the paper's λ
  stride: 8 # it reads the backbone's map of this stride
  standardise: false # standardise each cell of that map first, so that scaling the map up cannot raise the loss

els:
  smoothing: 0.1 # the share of the label that goes to the other domains

dg_yolo: # this and the sections down to wst_bsr are the papers' baselines; see docs/baselines.md
  weight: 1.0 # of the domain loss
  irm_weight: 1.0 # of the invariant risk penalty

ciddg:
  weight: 1.0 # of its two losses

iternorm:
  strides: [4, 8] # of the backbone's maps that are whitened
  group_size: 64 # the most channels that are whitened together

sw:
  strides: [4, 8]
  group_size: 16

isw:
  strides: [4, 8] # of the backbone's maps that are normalised
  weight: 0.6 # of the covariance loss
  start: 0.2 # the share of the run that passes before that loss is used
  pair_count: 500 # the most images that are compared with a jittered copy to select the covariances

da_faster:
  weight: 0.01 # of its three losses; its paper's 0.1 ruins the default detector

swda:
  weight: 0.3 # of its two losses
  context: false # join the discriminators' hidden features to each region's; needs Faster R-CNN

maf:
  weight: 0.04 # of its four losses; its paper has 1

scda:
  weight: 0.004 # of the detector's loss on patches that the other domain's decoder draws; its paper's 0.1 ruins the default detector
  cluster_count: 4 # of regions, per image

dd_mrl:
  weight: 0.004 # of the five-way domain loss; its paper has 0.1

htcn:
  weight: 0.2 # of its four losses; its paper has 1
  translation_probability: 0.5 # how often an image takes the colour histograms of one from the other domain

icr_ccr:
  weight: 0.04 # of its three adversarial losses; its paper has 1

wst_bsr:
  weight: 0.04 # of the background score regularisation; its paper has 1
  start: 0.8 # the share of the run that passes before self-training starts
  threshold: 0.8 # the reliability from which a detection is a label

meaa:
  variant: binary_entropy # printed uses −d log d, as in the paper's equations 4 and 9; code follows its authors' code
  weight: 0.3 # the paper's λ; its 1 ruins the default detector
  luaa: true # attention from the pixel discriminator's entropy E
  residual: false # weigh the map by 1 + E, not by the paper's E
  muca: true # three context vectors joined to each region's features

ema: # the `ema` extra saves a moving average of the weights
  horizon: 0.1 # the share of the run that the average spans

augmentation: # how often zoom, mosaic and weather are applied
  full_strength_epochs: 8.0 # a run of fewer epochs augments proportionally fewer images; 0 augments all
  clean_fraction: 0.1 # the last share of the run, which has none of them

zoom: # scale jitter
  factor: 1.5 # each image is enlarged or shrunk by up to this much

mosaic: # scale jitter in which other images of the batch adjoin a shrunk image
  shrink_factor: 3.0 # each image is shrunk by up to this much
  enlarge_factor: 1.5 # or enlarged by up to this much

weather: # what water, fog, dusk, lamps, optics and sensors do to a picture
  effects: [colour, veil, exposure, glare, blur, noise]
  probability: 0.4 # of each effect, for each image
  ramp: 0.5 # the share of the run over which they grow to full strength

teacher: # a mean teacher on data.adapt, with ema.horizon
  start: 0.5 # the share of the run that passes before its labels are used
  threshold: 0.7 # the score from which a detection of its surest class is a label; lower for the other classes
  doubt: 0.1 # weaker detections than that, down to this score, are neither object nor background
  mask: 0.3 # the share of each target image that is hidden from the student

labeller: # the detector that the `distillation` extra learns from; its keys mean what they mean above
  extras: [mosaic, weather]
  detector:
    architecture: faster_rcnn
    backbone: vit_small_patch14_dinov2.lvd142m
    frozen_stride: 4
    long_side: 640
    short_side: 640
    finest_stride: 8
    coarsest_stride: 32
    fpn_channels: 128
    anchor_scales: [2.0, 3.0, 4.5]
    proposals: 300
    rois: 128
    roi_size: 7
    head_channels: 512
    min_score: 0.01
    nms_iou: 0.5
    max_detections: 100
  train:
    steps: 2000
    epochs: 12
    batch_size: 4
    optimizer: adamw
    lr: 0.0005
    backbone_lr_factor: 0.1
    layer_decay: 0.8
    weight_decay: 0.01
    schedule: cosine
    warmup_steps: 100
    clip_norm: 10.0
    flip_probability: 0.5
    view_probability: 0.5
    precision: auto

adapt_labels: # the labeller's boxes on data.adapt
  threshold: 0.6 # the score from which a detection of its surest class is a label; lower for the other classes
  doubt: 0.2 # weaker detections than that, down to this score, are neither object nor background

distillation:
  feature_weight: 1.0 # of the loss that matches the labeller's features

evaluate: # see docs/evaluation.md
  protocol: coco # what map50 means: coco, coco100 (at most 100 detections per image and class), voc07 (11-point) or voc (all-point)
  score_threshold: null # the model's threshold, which `halocline crossvalidate --apply` sets; null selects it for each class
  class_thresholds: [] # pairs such as [[shark, 0.35]], which win over score_threshold and the selection
  calibration_folds: 2 # without data.val, this many extra models select the thresholds; 2 double the training time, 0 keep 0.5
  precision: auto
