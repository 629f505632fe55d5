"""The operations, one module per noun: check the input, call down, shape the reply."""

from evalwright.tools import (
    analysis,
    calibration,
    comparison,
    config,
    corrections,
    definitions,
    describe,
    exports,
    failures,
    gates,
    history,
    imports,
    pins,
    results,
    run_imports,
    runs,
    setup,
    tests,
    trials,
)
from evalwright.tools.operation import Operation

OPERATIONS: dict[str, Operation] = {
    operation.name: operation
    for operation in (
        describe.describe,
        setup.check_setup,
        config.load_config,
        definitions.save_agent,
        tests.save_tests,
        definitions.save_definition,
        imports.import_tests,
        tests.link_tests,
        tests.unlink_tests,
        tests.list_tests,
        definitions.list_definitions,
        definitions.archive,
        runs.start_run,
        runs.start_batch,
        results.get_run,
        trials.get_trial,
        history.list_runs,
        runs.cancel_run,
        runs.resume_run,
        run_imports.import_run,
        runs.rescore,
        corrections.correct,
        calibration.calibrate_judge,
        corrections.promote,
        analysis.analyze_run,
        failures.list_failures,
        comparison.compare_runs,
        gates.check_gate,
        pins.pin_version,
        exports.export,
    )
}

TOOLSETS = {
    "core": (
        *("describe", "check_setup", "load_config", "save_agent", "save_tests", "link_tests", "list_tests"),
        *("start_run", "get_run", "get_trial", "list_runs", "cancel_run", "resume_run", "rescore"),
    ),
    "library": ("save_definition", "list_definitions", "unlink_tests", "archive", "start_batch"),
    "files": ("import_tests", "import_run", "export"),
    "review": ("list_failures", "correct", "calibrate_judge", "promote"),
    "release": ("compare_runs", "analyze_run", "check_gate", "pin_version"),
}
