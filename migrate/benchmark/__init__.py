"""Putting a served model under load, and saying where its time goes."""
