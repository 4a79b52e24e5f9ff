from migrate.serving.python_backend import TritonPythonModel  # noqa: F401
