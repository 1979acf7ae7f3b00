"""One adapter for each array library, and the wrappers for arrays that are not plain memory."""
