"""The public functions, one for each command, with their results."""
