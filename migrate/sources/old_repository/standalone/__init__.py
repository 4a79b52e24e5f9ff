"""Files that are copied into a repository, and run in Triton without hps-migrate. They import only one another."""
