"""Statistics, as pure functions. The test is the unit, never the trial.

The modules here describe one variant. `variant_results` holds its results test by test, `measures` and `pairwise`
give each test a value, and `means`, `scorecards`, `classification` and `ranked_lists` sum them up. The packages build
on these, apart from `inference`, which has the statistical methods that all of them use.
"""
