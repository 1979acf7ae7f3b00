#!/usr/bin/env python3
"""Make .venv, build cuttpy into it, and run one task. Further arguments go to the task.

demo    transpose a few arrays, and show their plans and speed
test    the tests; --full runs everything where they would sample, and --oldest
        runs them in .venv-oldest, on the oldest version of each library that pyproject.toml allows
lint    ruff, mypy and clang-format
stub    write the extension's type stub, after a change to native/binding
fuzz    the long fuzz run: --cpu CASES --emulated CASES
bench   the CPU benchmark; --quick for a subset
gpu     tests, sanitizers, benchmark and sweep on a GPU
"""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# What --with installs, by the module that it brings.
LIBRARIES = {
    **{
        name: PROJECT["optional-dependencies"][name]
        for name in ("torch", "jax", "paddle", "dask", "xarray", "zarr")
    },
    "h5py": PROJECT["optional-dependencies"]["hdf5"],
    "netCDF4": PROJECT["optional-dependencies"]["netcdf"],
    "hdf5plugin": ["hdf5plugin>=5.0"],
}
OPTIONAL = LIBRARIES | {
    "torch": ["torch==2.13.0"],
    "pyright": ["pyright[nodejs]"],
}
EXTRAS = {
    "demo": [],
    "test": ["test"],
    "lint": ["lint"],
    "stub": ["stub"],
    "fuzz": ["test"],
    "bench": ["bench"],
    "gpu": ["test", "bench"],
}
# What `gpu --offline` needs beside CuPy and a compiler, as distribution: module.
OFFLINE = {
    **{name: name for name in ("numpy", "cachetools", "threadpoolctl", "typer", "rich", "nanobind")},
    **{name: name for name in ("pytest", "hypothesis", "ml_dtypes", "matplotlib")},
    "scikit-build-core": "scikit_build_core",
    "pytest-xdist": "xdist",
}


def run(*command: str | Path) -> None:
    if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(status)


def native_sources(*folders: str) -> list[Path]:
    paths = [path for folder in folders for path in ROOT.glob(f"{folder}/**/*")]
    return sorted(path for path in paths if path.suffix in (".h", ".cpp", ".cu", ".cuh"))


def cuda_extra() -> str | None:
    """The extra that suits the installed driver, if there is one."""
    if not shutil.which("nvidia-smi"):
        return None
    printed = subprocess.run(["nvidia-smi"], capture_output=True, text=True, check=False).stdout
    version = re.search(r"CUDA (?:UMD )?Version: (\d+)", printed)
    return f"cuda{min(int(version[1]), 13)}" if version and int(version[1]) >= 12 else None


def prepare_venv(task: str, optional: list[str], oldest: bool) -> Path:
    """Builds again only when the native code changes, and installs only what it has not before."""
    folder = ROOT / (".venv-oldest" if oldest else ".venv")
    python, stamps = folder / "bin/python", folder / "installed"
    if not stamps.exists():
        venv.create(folder, with_pip=True)
        stamps.mkdir()
    # Compiling kernels needs no GPU, so on Linux the tests get CuPy and NVRTC either way.
    cuda = cuda_extra() or ("cuda13" if task == "test" and sys.platform == "linux" else None)
    extras = PROJECT["optional-dependencies"]
    wanted = PROJECT["dependencies"] + [name for extra in EXTRAS[task] for name in extras[extra]]
    wanted += [each for name in optional for each in (OPTIONAL | LIBRARIES if oldest else OPTIONAL)[name]]
    for_cuda = [*extras[cuda]] if cuda and task in ("demo", "test", "gpu") else []
    if cuda and task == "test":
        for_cuda.append(f"cuda-toolkit[nvcc]=={cuda[4:]}.*")
    if oldest:
        # One install, so that no later one can raise a version.
        wanted = [each.replace(">=", "==") for each in wanted + for_cuda]
        for_cuda = []
    sources = [ROOT / "pyproject.toml", ROOT / "CMakeLists.txt", *native_sources("kernels", "native")]
    built = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

    def install(name: str, arguments: list[str], version: str = "") -> bool:
        stamp, state = stamps / name, " ".join([*arguments, version])
        if arguments and not (stamp.exists() and stamp.read_text() == state):
            print(f"Installing {' '.join(arguments)} into {folder.name} ...", flush=True)
            if subprocess.call(
                [python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments], cwd=ROOT
            ):
                return False
            stamp.write_text(state)
        return True

    # Compiling and downloading overlap. The lint reads only sources.
    with ThreadPoolExecutor() as pool:
        build = pool.submit(install, "cuttpy", ["--no-deps", "-e", "."] * (task != "lint"), built)
        if not (install(task, wanted) and build.result()):
            sys.exit(1)
    # CuPy's wheels come some months after a new Python.
    if not install(f"{task}-cuda", for_cuda):
        if task == "gpu":
            sys.exit(1)
        print("CuPy could not be installed for this Python, so whatever needs it is left out.", flush=True)
    # pip compiles no bytecode here, because few of the modules of torch and JAX are ever imported. Those that
    # are must be compiled only once, whatever the caller's environment says.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    return python


def prepare_offline(wheels: Path) -> Path:
    """Uses this interpreter as it is. What it lacks, and cuttpy, go into build/site."""
    site = ROOT / "build/site"
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--upgrade", "--target", site
    if missing := [name for name, module in OFFLINE.items() if not find_spec(module)]:
        run(*pip, "--find-links", wheels.resolve(), *missing)
    run(*pip, "--no-build-isolation", "--no-deps", ".")
    return Path(sys.executable)


def write_stub(python: tuple[Path, str]) -> None:
    """The bindings take many arguments as plain handles, which nanobind types as `object`, or as containers
    with no item type. A type checker should take those as `Any`."""
    path = ROOT / "cuttpy/_cuttpy_native.pyi"
    run(*python, "-m", "nanobind.stubgen", "--quiet", "-m", "cuttpy._cuttpy_native", "-o", path)
    text = re.sub(r"(: |-> )(object|tuple|list|dict|Callable)\b(?!\[)", r"\1Any", path.read_text())
    head = "# `python3 dev.py stub` generates this file.\n# mypy: ignore-errors\nfrom typing import Any\n"
    path.write_text(head + text.replace("\n\n", "\n"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("task", choices=EXTRAS)
    parser.add_argument(
        "--with",
        dest="optional",
        default="",
        metavar="LIST",
        help=f"also install any of {','.join(OPTIONAL)}",
    )
    parser.add_argument("--oldest", action="store_true", help="with every library, unless --with names some")
    parser.add_argument(
        "--offline", type=Path, metavar="WHEELS", help="use this interpreter, and that folder of wheels"
    )
    args, rest = parser.parse_known_args()
    optional = args.optional.replace(",", " ").split()
    if unknown := set(optional) - OPTIONAL.keys():
        parser.error(f"--with takes {', '.join(OPTIONAL)}, not {', '.join(unknown)}")
    if args.oldest and (args.task != "test" or args.offline):
        parser.error("--oldest goes with the test task, and not with --offline")
    if args.offline:
        python = prepare_offline(args.offline), "-P"
    else:
        python = prepare_venv(args.task, optional or [*LIBRARIES] * args.oldest, args.oldest), "-P"
    if args.task == "test":
        # Some tests need more than the oldest version, and skip.
        required = "" if args.oldest else ",".join(optional)
        run(
            *python,
            "-m",
            "pytest",
            "-q",
            "-n",
            "auto",
            "--maxprocesses=4",
            "--dist=worksteal",
            f"--require={required}",
            *rest,
        )
    elif args.task == "bench":
        run(*python, "-m", "pytest", "-q", "bench", "--benchmark-quiet", *rest)
    elif args.task == "stub":
        write_stub(python)
    elif args.task == "lint":
        run("ruff", "check", ".")
        run("ruff", "format", "--check", ".")
        run("mypy")
        run("clang-format", "--dry-run", "--Werror", *native_sources("kernels", "native", "tests"))
    else:
        run(python[0], "tests/fuzz.py" if args.task == "fuzz" else f"bench/{args.task}.py", *rest)


if __name__ == "__main__":
    main()
