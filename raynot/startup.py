"""What makes a process of our own start and end sooner."""

import atexit
import gc


def spare_the_collector() -> None:
    """Importing torch and MLflow makes many objects and no garbage, so searching them is waste."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
