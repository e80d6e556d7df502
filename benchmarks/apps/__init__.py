"""The same work on each framework. uvicorn starts them all through `build`."""

import gc
import importlib
import os


def build():
    app = importlib.import_module(f"{__name__}.{os.environ['APP']}").build()
    # Otherwise every full collection walks the framework's imports, which costs the larger ones most.
    gc.collect()
    gc.freeze()
    return app
