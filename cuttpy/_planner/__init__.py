"""The planner: pure Python on integers. It imports no array library and touches no device.

    key.py  ->  problem.py  ->  boxes.py  ->  cpu.py                 ->  a recipe
    squeeze,    fuse, widen     grow boxes    cuda.py and tiled.py
    reverse                                   rank them

From the key on, dimensions are in column-major order: the first is the fastest.
"""
