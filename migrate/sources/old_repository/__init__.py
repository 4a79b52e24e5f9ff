"""Migrates a Triton repository that was made for the removed `hugectr` backend."""
