"""The extension module. Every layer takes it from here, and with it the constants that the kernels define."""

import sys

from .errors import BackendError, driver_error

# A free-threaded Python turns its GIL on for the extension, unless it was told never to.
if getattr(sys.flags, "gil", None) == 0:
    raise BackendError("cuttpy's caches need the GIL; run without PYTHON_GIL=0 or -X gil=0")

try:
    import cuttpy._cuttpy_native as native
except ImportError as error:
    raise BackendError(
        "cuttpy's native module is missing. Python has probably found the source folder of a checkout: "
        'leave that folder, or build in place with "pip install -e ."'
    ) from error

__all__ = ["native"]

native.word_driver_errors_with(driver_error)
