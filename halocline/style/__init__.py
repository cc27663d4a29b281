"""Image style: SCG*, statistics, Farthest Feature Sampling, AdaIN and the domain classifier."""
