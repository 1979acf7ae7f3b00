"""Write a host recipe as the integers that kernels/cpu/program.cpp reads, in the same order."""

from collections.abc import Sequence
from itertools import chain
from typing import get_args

from .._planner.cpu import CpuRecipe
from .._planner.cpu_moves import Kind
from .._planner.epilogue import FORMATS
from .._planner.problem import Loop
from .._planner.tuning import CPU


def _tables(*tables: Sequence[Loop]) -> list[int]:
    return [number for loops in tables for number in (len(loops), *chain(*loops))]


def encode(recipe: CpuRecipe) -> list[int]:
    problem, formats = recipe.problem, list(FORMATS)
    words = [problem.src_start, problem.dst_start, problem.elements * max(problem.src_size, problem.dst_size)]
    words += [CPU.bytes_per_thread, max(shape.stage_bytes for shape in recipe.shapes)]
    words += [int(recipe.prefetch), int(recipe.stream)]
    if epilogue := problem.epilogue:
        words += [1, formats.index(epilogue.src), formats.index(epilogue.dst), int(epilogue.conj)]
    else:
        words += [0, 0, 0, 0]
    words.append(len(recipe.outer))
    for loop, edge, sweep in recipe.outer:
        words += [*loop, sweep, edge]
    words.append(len(recipe.shapes))
    for shape in recipe.shapes:
        move = shape.move
        words += [get_args(Kind).index(move.kind), shape.src_bytes, move.unit_bytes, *move.tile, *move.inner]
        words += _tables(*move.tables)
        for runs in shape.src_runs, shape.flushed:
            words += [*_tables(runs.starts), runs.run_bytes]
        words += [shape.runs_per_chain, *_tables(*shape.summed.tables)]
    return words
