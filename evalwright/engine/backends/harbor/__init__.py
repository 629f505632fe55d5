"""The Harbor backend: its `options`, the task `packages`, the `program`, and the `jobs` that it runs."""
