#!/usr/bin/env bash
# Runs one command on a Ray cluster made of the job's nodes, and ends with that command's status:
#   sbatch deploy/slurm.sh lab sweep sweep.yaml resources.workers=2 --out study
#SBATCH --job-name=mlip-lab
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --time=12:00:00
set -euo pipefail

# Others can reach the nodes' ports, so each job has a token of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
(umask 077 && echo "$RAY_AUTH_TOKEN" > "ray-token-$SLURM_JOB_ID")
trap 'rm -f "ray-token-$SLURM_JOB_ID"' EXIT

# Ray's own folder, /tmp/ray, may be another user's.
export RAY_TMPDIR="${RAY_TMPDIR:-/tmp/ray-$SLURM_JOB_ID}"

# This script runs on the first node, which becomes the head.
port=$((20000 + SLURM_JOB_ID % 10000))
address=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$SLURMD_NODENAME")
own=(--num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}")
ray start --head --port="$port" --node-ip-address="$address" --dashboard-host=127.0.0.1 "${own[@]}"
export RAY_ADDRESS="$address:$port"

if ((others = SLURM_JOB_NUM_NODES - 1)); then
  # A node that fails must not take the others with it.
  srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" --no-kill --kill-on-bad-exit=0 \
    ray start --address="$RAY_ADDRESS" --block "${own[@]}" &
fi

timeout 300 python - <<'PYTHON'
import os, time, ray
ray.init(logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)
PYTHON

"$@" # Slurm ends Ray with the job
