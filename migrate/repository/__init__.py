"""The Triton repository: its files, and publishing them whole."""
