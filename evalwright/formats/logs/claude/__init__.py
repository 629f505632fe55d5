"""What Claude Code writes: the stream that it prints, and the sessions that it saves."""
