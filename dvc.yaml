# A stage receives only the parameters listed here, and the options of the components that it runs. It depends on its
# code through a file in data/.fingerprints, which `prepare` writes. A stage with `only_if_required` writes empty outputs
# unless the method needs them.
stages:
  prepare:
    cmd: python -m stages.prepare
    always_changed: true
    outs: [data/.fingerprints]

  ingest:
    cmd: python -m stages.ingest
    params: [data]
    deps: [stages/ingest.py, data/.fingerprints/ingest.json, "${data.root}", "${data.target_root}", "${data.splits}"]
    outs: [
      data/tables/train, data/tables/val, data/tables/test, data/tables/adapt, data/tables/adapt.sha256,
      data/tables/classes.json, data/tables/problems.csv]

  scg:
    cmd: python -m stages.scg
    params: [seed, scg]
    deps: [stages/scg.py, data/.fingerprints/scg.json, data/tables/train/images.parquet]
    outs: [data/scg/views.parquet, data/scg/sheet.png]

  style_stats:
    cmd: python -m stages.style_stats
    meta: {only_if_required: domain_labels}
    params: [weights_dir, style_stats]
    deps: [
      stages/style_stats.py, data/.fingerprints/style_stats.json,
      data/tables/train/images.parquet, data/scg/views.parquet, "${weights_dir}"]
    outs: [data/style_stats.parquet]

  base_domains:
    cmd: python -m stages.base_domains
    meta: {only_if_required: domain_labels}
    params: [seed, base_domains]
    deps: [
      stages/base_domains.py, data/.fingerprints/base_domains.json,
      data/tables/train/images.parquet, data/scg/views.parquet, data/style_stats.parquet]
    outs: [data/base_domains/bases.parquet, data/base_domains/sheet.png]

  decoder:
    cmd: python -m stages.decoder
    meta: {only_if_required: domain_labels}
    params: [seed, weights_dir, style_stats.image_size, style_stats.views, decoder]
    deps: [
      stages/decoder.py, data/.fingerprints/decoder.json,
      data/tables/train/images.parquet, data/scg/views.parquet, "${weights_dir}"]
    outs: [models/decoder.safetensors]

  stylize:
    cmd: python -m stages.stylize
    meta: {only_if_required: domain_labels}
    params: [seed, style_stats.image_size, stylize]
    deps: [
      stages/stylize.py, data/.fingerprints/stylize.json,
      data/tables/train/images.parquet, data/scg/views.parquet, data/base_domains/bases.parquet,
      models/decoder.safetensors]
    outs: [data/stylize/pairs.h5, data/stylize/sheet.png]
    metrics: [metrics/stylize.json]

  domain_classifier:
    cmd: python -m stages.domain_classifier
    meta: {only_if_required: domain_labels}
    params: [seed, weights_dir, domain_classifier]
    deps: [
      stages/domain_classifier.py, data/.fingerprints/domain_classifier.json,
      data/stylize/pairs.h5, "${weights_dir}"]
    outs: [models/domain_classifier.safetensors]
    metrics: [metrics/domain_classifier.json]

  domain_labels:
    cmd: python -m stages.domain_labels
    meta: {only_if_required: domain_labels}
    params: [style_stats.image_size, domain_labels]
    deps: [
      stages/domain_labels.py, data/.fingerprints/domain_labels.json,
      data/tables/train/images.parquet, data/scg/views.parquet, models/domain_classifier.safetensors]
    outs: [data/domain_labels.parquet]
    metrics: [metrics/domain_labels.json]

  labeller:
    cmd: python -m stages.labeller
    meta: {only_if_required: labeller, components: labeller.extras}
    params: [seed, weights_dir, labeller]
    deps: [
      stages/labeller.py, data/.fingerprints/labeller.json,
      data/tables/train, data/tables/classes.json, data/scg/views.parquet, "${weights_dir}"]
    outs: [models/labeller.safetensors]

  adapt_labels:
    cmd: python -m stages.adapt_labels
    meta: {only_if_required: labeller}
    params: [adapt_labels]
    deps: [
      stages/adapt_labels.py, data/.fingerprints/adapt_labels.json,
      models/labeller.safetensors, data/tables/adapt.sha256]
    outs: [data/adapt_labels.parquet]

  train:
    cmd: python -m stages.train
    params: [seed, method, extras, weights_dir, detector, train]
    deps: [
      stages/train.py, data/.fingerprints/train.json,
      data/tables/train, data/tables/val, data/tables/adapt.sha256, data/tables/classes.json, data/scg/views.parquet,
      data/domain_labels.parquet, models/labeller.safetensors, data/adapt_labels.parquet, "${weights_dir}"]
    outs: [
      models/weights.safetensors, metrics/losses.csv, metrics/discriminator.csv, metrics/validation.csv,
      metrics/pseudo_labels.csv]

  calibrate:
    cmd: python -m stages.calibrate
    params: [
      seed, method, extras, weights_dir, detector, train,
      evaluate.precision, evaluate.score_threshold, evaluate.class_thresholds, evaluate.calibration_folds]
    deps: [
      stages/calibrate.py, data/.fingerprints/calibrate.json,
      models/weights.safetensors, data/tables/val, data/tables/train, data/tables/adapt.sha256,
      data/tables/classes.json, data/scg/views.parquet, "${weights_dir}"]
    outs: [models/detector.safetensors, data/detections/val.parquet]

  evaluate:
    cmd: python -m stages.evaluate
    params: [evaluate]
    deps: [
      stages/evaluate.py, data/.fingerprints/evaluate.json,
      models/detector.safetensors, data/tables/test, data/tables/val, data/tables/train/images.parquet,
      data/tables/adapt/images.parquet, data/detections/val.parquet]
    outs: [data/detections/test.parquet, data/detections/features.parquet]
    metrics:
      - metrics/summary.json: {cache: false}

  report:
    cmd: python -m stages.report
    meta: {all_params: true}
    deps: [
      stages/report.py, data/.fingerprints/report.json,
      models/detector.safetensors, metrics/summary.json, metrics/losses.csv, metrics/discriminator.csv,
      metrics/pseudo_labels.csv, metrics/stylize.json, metrics/domain_classifier.json, metrics/domain_labels.json,
      data/tables/test, data/tables/val, data/tables/train/images.parquet, data/detections/test.parquet,
      data/detections/features.parquet, data/scg/sheet.png, data/base_domains/sheet.png, data/stylize/sheet.png,
      data/domain_labels.parquet, metrics/validation.csv]
    outs: [metrics/report.html, metrics/curves.png]

plots:
  - Total loss: {x: step, y: {metrics/losses.csv: loss}, y_label: loss}
  - Detection losses: {x: step, y: {metrics/losses.csv: detection}, y_label: loss}
  - Discriminator accuracy: {x: step, y: {metrics/discriminator.csv: discriminator_accuracy}, y_label: percent}
