"""A repository in object storage, which has neither renames nor locks."""
