"""Discriminators and loss functions that several methods share."""
