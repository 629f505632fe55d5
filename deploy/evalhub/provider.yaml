# Evalwright's adapter as an EvalHub provider. Put this file in the server's providers folder. See docs/reference/evalhub.md.
id: evalwright
name: evalwright
title: Evalwright
description: Runs the suites that Evalwright submits.
runtime:
  local:
    command: evalwright evalhub-adapter
  # NOT RUN: no test uses a cluster.
  k8s:
    image: registry.example.com/evalwright-adapter:latest
    entrypoint: [tini, --, /opt/evalwright/bin/evalwright, evalhub-adapter]
    cpu_request: 500m
    memory_request: 512Mi
    cpu_limit: "2"
    memory_limit: 4Gi
benchmarks:
  - id: suite
    name: Evalwright suite
    description: The tests that come with the job.
    category: agents
    metrics: [pass_rate, pass_rate_low, pass_rate_high, total, passed, failed, errored, cost_usd]
    primary_score:
      metric: pass_rate
    pass_criteria:
      threshold: 1
