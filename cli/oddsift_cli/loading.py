"""Imports torch for the commands that need it."""

import gc


def load_torch() -> None:
    """Exempt torch's objects from garbage collection, which costs a third of import and exit."""
    gc.disable()
    import torch  # noqa: F401 - caches it in sys.modules

    gc.freeze()
    gc.enable()
