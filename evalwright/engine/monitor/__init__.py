"""Scoring live traffic, for `evalwright monitor`.

1. The `Receiver` takes an OTLP request. `intake` keeps the sampled traces' parts, masked, and they are committed to the
   spool before the request is acknowledged.
2. A `RuleScorer` puts each complete trace in a window. Once the trace is quiet, `live_traces` reads it, and
   `window_import` adds it to the window's run. A trace that gets more parts is read again, and its trial is revised.
3. A `WindowRun` keeps that run active, and has its driver grade each batch, as it would any import.
4. When the window's grace is over, the scorer applies the gate, and leaves a message for the `WebhookSender`.

Each step ends in a commit from which the next can start again, so a kill loses nothing and repeats no trial.
"""
