"""Run an R script on NumPy arrays, for the benchmarks that compare with an R package.

Rscript is taken from $RSCRIPT, or else from the PATH.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
PRELUDE = """
give <- function(...) {
  values <- list(...)
  for (name in names(values)) writeBin(as.double(values[[name]]), paste0(name, ".out"))
}
cpu_seconds <- function(expression) sum(system.time(expression)[c("user.self", "sys.self")])
"""


def run_r(script, *, cache=None, **inputs):
    """Run the R file `script` with each input as a variable, and return what it passes to `give(name = ...)`.

    Numbers, vectors and matrices arrive as doubles, with NaN as NA; None arrives as NULL. Results come back
    as flat arrays. The script can time itself with `cpu_seconds({...})`. With a `cache` folder, the same
    script on the same inputs runs only once: use it for estimates, never for times.
    """
    arrays = {name: np.asarray(value, float) for name, value in inputs.items() if value is not None}
    lines = [PRELUDE, *(f"{name} <- NULL" for name in inputs)]
    for name, array in arrays.items():
        lines.append(f'{name} <- readBin("{name}.in", "double", {array.size}); {name}[is.nan({name})] <- NA')
        if array.ndim == 2:
            lines.append(f"dim({name}) <- c{array.shape}")
    program = "\n".join([*lines, Path(script).read_text()])
    if cache is None:
        return _run(program, arrays)
    digest = hashlib.sha256(b"".join([program.encode(), *(array.tobytes() for array in arrays.values())]))
    saved = Path(cache) / f"{digest.hexdigest()}.npz"
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        np.savez(saved, **_run(program, arrays))
    with np.load(saved) as results:
        return dict(results)


def _run(program, arrays):
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    if rscript is None:
        raise SystemExit("This benchmark needs R. Put Rscript on the PATH, or its path in $RSCRIPT.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for variable, array in arrays.items():
            array.ravel(order="F").tofile(folder / f"{variable}.in")
        (folder / "main.R").write_text(program)
        subprocess.run([Path(rscript).absolute(), "main.R"], cwd=folder, env=os.environ | ONE_THREAD, check=True)
        return {path.stem: np.fromfile(path) for path in folder.glob("*.out")}


def published_data(name):
    """The path of a published data set in $HTE_DASK_DATA."""
    if "HTE_DASK_DATA" not in os.environ:
        raise SystemExit(f"Set HTE_DASK_DATA to the folder that holds {name}.")
    return Path(os.environ["HTE_DASK_DATA"]) / name
