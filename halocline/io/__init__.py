"""Atomic writes, escaped CSV, hashing, git and tensor files."""
