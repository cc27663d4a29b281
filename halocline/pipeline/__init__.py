"""The stage runner, and the fingerprints through which DVC detects changed code and options."""
