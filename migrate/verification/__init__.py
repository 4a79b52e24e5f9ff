"""The proof that the numbers match."""
