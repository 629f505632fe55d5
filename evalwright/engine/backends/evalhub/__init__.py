"""Running a suite on an EvalHub server.

1. The `backend` puts the run in a `package`, and makes a job of it (`submission`).
2. EvalHub starts the `adapter`, which loads the package into a store of its own and drives the run as usual.
3. The adapter's `reporter` prints results as `result_lines`, and posts the summary as the job's metrics.
4. The `follower` reads those lines, and stores each result in the run that it came from.
"""
