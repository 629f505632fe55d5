"""Statistics, as pure functions. The test is the unit, never the trial."""
