"""From stored detections to counts: tracks, deployments and tables. See docs/counting.md.

Only `prediction_run` imports torch.
"""
