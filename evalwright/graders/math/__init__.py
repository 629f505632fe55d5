"""The math grader. `answers` finds a reply's expression, and `compare_main` compares it in a worker process."""
