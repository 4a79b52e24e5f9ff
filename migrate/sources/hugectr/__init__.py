"""HugeCTR's checkpoints, of any release."""
