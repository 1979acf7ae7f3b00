class BackendError(RuntimeError):
    """A back end is missing, or a kernel did not compile or launch. The message says how to fix it."""

    __module__ = "cuttpy"


def driver_error(cause: str) -> BackendError:
    return BackendError(
        f"a call to the CUDA driver failed: {cause}. A stream must belong to the array's device. "
        "An earlier kernel's fault shows here too; CUDA_LAUNCH_BLOCKING=1 tells them apart"
    )
