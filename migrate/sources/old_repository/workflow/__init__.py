"""Saved NVTabular workflows: read without running them, and written as a step for Triton."""
