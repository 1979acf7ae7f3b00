"""The planner: Python on integers. It imports no array library and touches no device.

    a key  ->  problem.py  ->  boxes.py  ->  cpu/ or cuda/  ->  a recipe
               fuse, widen     grow boxes    rank them

From the key on, dimensions are in column-major order: the first is the fastest.
"""
