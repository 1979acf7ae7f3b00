class BackendError(RuntimeError):
    """A back end is missing, or a kernel did not compile or launch. The message says how to fix it."""

    __module__ = "cuttpy"
