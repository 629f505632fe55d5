"""What runs inside a worker, starting from `main`.

The project's interpreter may be Python 3.8, and does not have Evalwright, so only the standard library is imported.
"""
