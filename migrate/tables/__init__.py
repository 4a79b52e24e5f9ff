"""Embedding tables on disk: reading, surveying, writing and looking up, in bounded memory."""
