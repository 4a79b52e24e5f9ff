"""Migrate HugeCTR models to Triton."""
