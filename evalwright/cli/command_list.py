"""The list of commands in `evalwright --help`: each one's group and summary. Every command needs a line here."""

from collections.abc import Collection

SUMMARY_CHARS = 60
"""The longest summary that fits on a line of 80 columns."""

GROUPS: dict[str, dict[str, str]] = {
    "Get started": {
        "demo": "Find and fix a bug in a bundled agent. It needs no key.",
        "init": "Write a working evalwright.yaml to start from.",
        "install": "Add the server and the skills for a coding agent.",
        "describe": "Show a kind's options, or something that is saved.",
        "check-setup": "Find what would spoil a run, before it costs anything.",
    },
    "Work from evalwright.yaml": {
        "run": "Load evalwright.yaml, run it, and apply its gates.",
        "config": "Check the file, and print it with all that it extends.",
        "load-config": "Save everything in the file, without running it.",
    },
    "Define agents and tests": {
        "save-agent": "Save the system under test.",
        "save-tests": "Create or replace tests.",
        "save-definition": "Save a grader, suite, policy, tool or group.",
        "import-tests": "Read tests from a file into a suite.",
        "link-tests": "Choose the tests that an agent takes by default.",
        "unlink-tests": "Take tests or a suite away from an agent.",
        "list-tests": "List the saved tests.",
        "list-definitions": "List the saved agents, graders, suites or policies.",
        "archive": "Hide something that is saved, or bring it back.",
    },
    "Run tests": {
        "start-run": "Run an agent on its tests.",
        "start-batch": "Start one run for each of several agents.",
        "follow": "Print a run's events and calls as they happen.",
        "cancel-run": "Stop a run, and keep its finished results.",
        "resume-run": "Continue a run that stopped before its end.",
        "rescore": "Grade a run again, without calling its agent.",
    },
    "Record what ran elsewhere": {
        "import-run": "Store logs, traces or another tool's results as a run.",
        "trace": "Stand in for `claude --print`, and store the transcript.",
        "monitor": "Receive OpenTelemetry traces, and score a sample of them.",
    },
    "Read and review results": {
        "list-runs": "List the runs, newest first.",
        "get-run": "Show a run's status, pass rate and results.",
        "get-trial": "Show one trial, with its transcript and scores.",
        "list-failures": "Group a run's failures by their cause.",
        "view": "Serve a local page for reading and labelling runs.",
        "correct": "Record a person's verdicts on trials.",
        "calibrate-judge": "Check a judge's verdicts against people's labels.",
        "promote": "Add the tests that failed to a regression suite.",
        "export": "Write a report, a run or tests to a file.",
    },
    "Compare and release": {
        "compare-runs": "Say whether a change helped.",
        "analyze-run": "Rank several variants on the tests that they share.",
        "check-gate": "Hold a run to a release policy.",
        "pin-version": "Record which version of an agent is in use.",
    },
    "Serve and maintain": {
        "serve": "Speak MCP, on stdio or HTTP.",
        "worker": "Run trials that come through Temporal.",
        "evalhub-adapter": "Run a job of EvalHub, which starts this command itself.",
        "fill-costs": "Ask OpenRouter for the costs that a run lacks.",
        "revoke-keys": "Revoke the OpenRouter keys that runs have left over.",
        "prune": "Remove old runs that nothing depends on.",
        "backup": "Copy the store to one file. Servers and runs can go on.",
        "restore": "Replace the store with a backup, keeping the former one.",
    },
}
SUMMARIES = {name: summary for commands in GROUPS.values() for name, summary in commands.items()}


def grouped_help(commands: Collection[str]) -> str:
    """These commands under their groups' titles, each with its summary."""
    width = max(map(len, commands))
    sections = []
    for title, summaries in GROUPS.items():
        lines = [f"  {name:{width}}  {summary}" for name, summary in summaries.items() if name in commands]
        sections.append("\n".join([f"{title}:", *lines]))
    return "\n\n".join(sections)
