"""Batch scoring: requests in, and a file of scores out."""
