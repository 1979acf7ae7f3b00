"""The extension module. Every layer takes it from here, and with it the constants that the kernels define."""

from .errors import BackendError, driver_error

try:
    import cuttpy._cuttpy_native as native
except ImportError as error:
    raise BackendError(
        "cuttpy's native module is missing. Python has probably found the source folder of a checkout: "
        'leave that folder, or build in place with "pip install -e ."'
    ) from error

__all__ = ["native"]

native.word_driver_errors_with(driver_error)
