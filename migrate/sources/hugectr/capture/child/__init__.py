"""What runs in the child process: a recording stand-in for HugeCTR.

This package is loaded by path under another name, so it uses relative imports and the standard library only.
"""
