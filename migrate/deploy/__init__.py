"""Writing a model version, gating it, publishing it, and rolling it out and back."""
