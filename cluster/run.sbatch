#!/bin/sh
# Submit a run from an environment in which `riemdask` is on PATH:
#
#     sbatch cluster/run.sbatch CONFIG.toml [more arguments of riemdask run]
#
# This job is the driver. With the [cluster] section of slurm.toml it submits the workers' jobs
# itself. Without one it uses its own cores: sbatch --cpus-per-task=32 --mem=64G cluster/run.sbatch ...
#SBATCH --job-name=riemdask
#SBATCH --output=riemdask-%j.log
#SBATCH --open-mode=append
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=12:00:00
# A pre-empted run starts again, and resumes from its last checkpoint.
#SBATCH --requeue

# exec, so that Slurm's SIGTERM reaches riemdask and its exit code becomes the job's.
exec riemdask run "$@"
