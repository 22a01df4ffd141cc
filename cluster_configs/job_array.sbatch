#!/bin/bash
# Fill one analysis from independent tasks, with no long-running driver:
#
#   sbatch cluster_configs/job_array.sbatch PIPELINE.toml STORE 20
#
# The last argument is the number of tasks; keep it equal to the size of --array. To rerun task 7, submit the
# same line with --array=7. Further arguments, such as --data FILE, go to hte-dask. When all have ended,
# `hte-dask run PIPELINE.toml --store STORE` prints the analyses.

#SBATCH --job-name=hte-dask
#SBATCH --array=0-19
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=01:00:00
#SBATCH --output=hte-dask-%A_%a.log

set -euo pipefail
usage="usage: sbatch job_array.sbatch PIPELINE STORE TASKS"
exec hte-dask partition "${1:?$usage}" --store "${2:?$usage}" --count "${3:?$usage}" \
    --index "$SLURM_ARRAY_TASK_ID" --n-cores "${SLURM_CPUS_PER_TASK:-1}" "${@:4}"
