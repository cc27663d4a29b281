# For a domain that you have no images of. It sets only the method, so it combines with any other preset.
only: [method, extras, scg, domain_labels, domain_adversary, augmentation, zoom, mosaic, weather, teacher, ema]
method: dsp
extras: [colour_norm, zoom, weather]
