"""What a bad CUTTPY_* variable raises."""

import os
import re
import sys


def bad_variable(message: str) -> BaseException:
    """The variables are read while the package is imported, before the command can catch anything."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still looking for the module, whose name stands before its arguments
        program = re.sub(r"^-\w*?m", "", sys.orig_argv[-len(sys.argv)])
    return SystemExit(f"cuttpy: {message}") if os.path.basename(program) == "cuttpy" else ValueError(message)
