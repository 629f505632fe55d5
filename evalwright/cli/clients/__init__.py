"""`evalwright install`, which adds the server and the skills to a coding agent."""
