"""From a checked request to work on a device: the cache, the memo and the Bound.

first call   array -> Request -> PlanKey -> LRU -> Executable -> Bound -> launch
later calls  array -> memo --------------------------------------> Bound -> launch
"""
