"""HugeCTR's files, of any release, become a Model."""
