"""The monitor's spool of traces, and the tests and trials that its windows add to the store."""
