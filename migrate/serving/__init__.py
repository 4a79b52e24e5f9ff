"""Code that runs inside Triton's Python backend. Repositories import it, so its paths never change."""
