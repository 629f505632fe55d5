"""The operations, one module per noun: check the input, call down, shape the reply."""

from evalwright.tools import (
    calibration,
    corrections,
    definitions,
    describe,
    history,
    imports,
    pins,
    results,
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
        imports.import_run,
        runs.rescore,
        corrections.correct,
        calibration.calibrate_judge,
        corrections.promote,
        pins.pin_version,
    )
}
