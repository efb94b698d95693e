"""The helper that runs inside a sandbox. It may use only the standard library of Python 3.9."""
