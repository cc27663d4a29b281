# `robust`, and a mean teacher on the unlabelled images in data.adapt. It combines with any other preset.
only: [method, extras, scg, domain_labels, domain_adversary, augmentation, zoom, mosaic, weather, teacher, ema]
method: dsp
extras: [colour_norm, zoom, weather, teacher]
