"""Count what a warp of the tiled kernel runs before its first load, in the machine code that ptxas makes.

    python bench/first_load.py [--architectures 75 90] [--listing]

A block has nothing in flight until then, so DRAM loses this time wherever few blocks are resident. The count
is along the shortest path to a 16-byte load, which is the path of a whole, aligned box in a grid of up to
three loops. Before sm_80 a load goes through registers, so the script also counts the loads that a thread
starts before it stores the first of them.

It needs CuPy, NVRTC, ptxas and nvdisasm (`pip install nvidia-cuda-nvcc nvidia-cuda-nvdisasm`), but no GPU.
"""

import argparse
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections import deque
from pathlib import Path

import cuttpy

CASES = [
    ((8192, 8192), (1, 0), "float32"),
    ((8192, 8192), (1, 0), "float16"),
    ((8192, 8192), (1, 0), "uint8"),
    ((4096, 4096), (1, 0), "complex128"),
    ((64, 256, 3136), (0, 2, 1), "float32"),
]
WORD_LOAD = re.compile(r"\bLDG(STS)?\S*\.128")
CONSTANT = re.compile(r"\bc\[0x")


def tool(name):
    found = next(Path(sysconfig.get_path("purelib")).glob(f"nvidia/*/bin/{name}"), None) or shutil.which(name)
    if not found:
        raise SystemExit(f"{name} is not installed; pip install nvidia-cuda-nvcc nvidia-cuda-nvdisasm")
    return found


def disassemble(ptx, architecture):
    """The instructions, and the number of the instruction at each label."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text(ptx)
        subprocess.run(
            [tool("ptxas"), f"-arch=sm_{architecture}", "k.ptx", "-o", "k.cubin"], cwd=folder, check=True
        )
        text = subprocess.check_output([tool("nvdisasm"), "-c", "k.cubin"], cwd=folder, text=True)
    code, labels = [], {}
    for line in text.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(code)
        elif instruction := re.search(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", line):
            code.append(instruction[1])
    return code, labels


def path_to_first_load(code, labels):
    """The numbers of the instructions on the shortest path, with the load as the last."""
    paths, seen = deque([[0]]), {0}
    while not WORD_LOAD.search(code[(path := paths.popleft())[-1]]):
        instruction, following = code[path[-1]], [path[-1] + 1]
        if re.match(r"EXIT|BRA `", instruction):
            following = []
        if target := re.search(r"\bBRA\b.*`\((\S+)\)", instruction):
            following.append(labels[target[1]])
        paths.extend([*path, number] for number in following if number not in seen)
        seen.update(following)
    return path


def loads_before_a_store(code, first):
    end = next(number for number in range(first, len(code)) if re.search(r"\bSTS\b", code[number]))
    return sum(bool(WORD_LOAD.search(instruction)) for instruction in code[first:end])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--architectures", type=int, nargs="+", default=[75, 80, 90])
    parser.add_argument("--listing", action="store_true", help="print the first case's instructions too")
    options = parser.parse_args()
    print("| GPU | Case | Instructions | Of those, reading constants | Loads in flight per thread |")
    print("| --- | --- | --- | --- | --- |")
    for architecture in options.architectures:
        for shape, axes, dtype in CASES:
            plan = cuttpy.plan(cuttpy.ArraySpec(shape, dtype, device=f"sm_{architecture}"), axes)
            code, labels = disassemble(plan.lower(0, 1 << 40)[0].ptx, architecture)
            *path, load = path_to_first_load(code, labels)
            constants = sum(bool(CONSTANT.search(code[number])) for number in path)
            in_flight = "all" if "LDGSTS" in code[load] else loads_before_a_store(code, load)
            print(
                f"| sm_{architecture} | {dtype} {shape} by {axes} | {len(path)} | {constants} | {in_flight} |"
            )
            if options.listing and (shape, axes, dtype) == CASES[0]:
                print(*[code[number] for number in [*path, load]], sep="\n")


if __name__ == "__main__":
    main()
