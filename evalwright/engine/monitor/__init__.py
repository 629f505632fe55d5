"""Scoring live traffic, for `evalwright monitor`.

1. The `Receiver` takes an OTLP request. `intake` keeps the sampled traces' parts, masked, and they are committed to the
   spool before the request is acknowledged.
2. A `RuleScorer` closes each window of its rule, and `window_import` stores the window's traces as an imported run.
3. The run is graded as any other. The scorer then applies the gate, and leaves a message for the `WebhookSender`.

Each step ends in a commit from which the next can start again, so a kill loses nothing and repeats no trial.
"""
