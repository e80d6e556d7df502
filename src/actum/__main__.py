"""Starts the `actum` command."""

import gc
from importlib import import_module


def run() -> None:
    # These modules live as long as the process, so the collector would walk them in vain, again and again.
    gc.disable()
    import_module("actum.core")
    from actum._command import main

    gc.freeze()
    # With the default of 700, a dozen calls in flight start a collection that finds nothing to free.
    gc.set_threshold(10_000)
    gc.enable()
    main(prog_name="actum")


if __name__ == "__main__":
    run()
