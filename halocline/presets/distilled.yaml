# The small detector, taught by an `accurate` one: by its features, and by its boxes on any images in data.adapt.
only: [method, extras, scg, augmentation, zoom, mosaic, weather, detector, train, labeller, adapt_labels, distillation]
method: deepall
extras: [colour_norm, distillation, mosaic, weather]
detector:
  min_score: 0.01
train:
  steps: 2000
