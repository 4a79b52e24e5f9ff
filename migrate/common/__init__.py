"""Small tools that know nothing of HugeCTR or Triton."""
