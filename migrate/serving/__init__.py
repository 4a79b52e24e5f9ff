"""Running a repository on Triton."""
