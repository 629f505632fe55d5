"""Running trials on other machines, through Temporal. Only `options` can be imported without the extra.

Temporal serves only to carry calls between a server and its workers (`rpc`, `messages`). A run goes like this:

1. The server's `executor` gives each trial to the `dispatcher`, which puts them on the task queue in batches. While the
   executor knows of no worker, it also sends invitations.
2. A `worker` that gets either one opens a `worker_session` for the run. The session checks that this machine has the
   run's sources, keys and programs, and then runs each `worker_batch` with a local executor.
3. The session's `server_client` asks the run's `server_endpoint` for whatever it needs, such as files. It also polls
   there for the run's end, since Temporal's heartbeats tell of a dead worker but not of a dead server.
"""
