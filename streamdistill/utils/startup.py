"""Making a process of our own start and end sooner."""

import atexit
import gc


def spare_garbage_collection() -> None:
    """Skip the full collections while PyTorch and transformers are imported, and at exit. They take seconds."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
