"""The monitor's spool of traces, and the tests that its windows add to the store."""
