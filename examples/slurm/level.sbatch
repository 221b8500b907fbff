#!/usr/bin/env bash
#SBATCH --job-name bids_painpredict
#SBATCH --time 2:00:00
#SBATCH --mem 8G

# One level of bids_painpredict, as submit.sh asks for it. It runs in the SIF that
# BIDS_PAINPREDICT_IMAGE names, or else from PATH.
set -euo pipefail
read -ra people <<< "$1"
shift
bids=$1 output=$2 level=$3

command=(bids_painpredict)
if [[ -n ${BIDS_PAINPREDICT_IMAGE:-} ]]; then
    command=(singularity exec --no-privs --cleanenv --bind "$bids:$bids:ro" --bind "$output")
    if [[ -n ${TEMPLATEFLOW_HOME:-} ]]; then
        # --cleanenv would drop the variable.
        mkdir -p "$TEMPLATEFLOW_HOME"
        atlases=$(realpath "$TEMPLATEFLOW_HOME")
        command+=(--bind "$atlases" --env "TEMPLATEFLOW_HOME=$atlases")
    fi
    command+=("$BIDS_PAINPREDICT_IMAGE" bids_painpredict)
fi
command+=("$@" --nprocs "$SLURM_CPUS_PER_TASK")
if [[ $level == participant ]]; then
    command+=(--participant-label "${people[SLURM_ARRAY_TASK_ID]}")
fi
exec "${command[@]}"
