"""The Python API. Its public names are those of `evalwright` itself, and those in `evalwright.api.replies`."""
