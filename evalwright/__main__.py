"""The entry point of the `evalwright` command."""

import gc

from evalwright.compat import hooks
from evalwright.host import start_up


def main() -> None:
    start_up.collect_rarely()
    # Users' code runs in processes of its own, so nothing in this one was written for an earlier release.
    # Plugins do run here, and importing one brings the old parts back.
    hooks.leave_out_old_parts()
    from evalwright.cli.main import main as run_command

    try:
        run_command()
    finally:
        # The interpreter would otherwise search the whole heap once more on its way out.
        gc.freeze()


if __name__ == "__main__":
    main()
