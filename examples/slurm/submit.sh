#!/usr/bin/env bash
# Submit a job per participant, then a group job that starts when they have all ended.
#
#     submit.sh BIDS_DIR OUTPUT_DIR [options of bids_painpredict]
#
# PARTICIPANTS="01 02" takes only those people. GROUP_CPUS sizes the group job.
set -euo pipefail
shopt -s nullglob

(($# >= 2)) || { echo "Usage: $0 BIDS_DIR OUTPUT_DIR [options]" >&2; exit 64; }
read -ra people <<< "${PARTICIPANTS:-}"
cohort=(--participant-label "${people[@]}")
if ((${#people[@]} == 0)); then
    cohort=()
    for folder in "$1"/sub-*/; do people+=("$(basename "$folder")"); done
fi
((${#people[@]})) || { echo "$1 has no sub-* folder. Give a BIDS dataset." >&2; exit 66; }
mkdir -p "$2" logs
job=("$(dirname "$0")/level.sbatch" "${people[*]}" "$(realpath "$1")" "$(realpath "$2")")
shift 2

array=$(sbatch --parsable --array "0-$((${#people[@]} - 1))" --cpus-per-task 1 \
    --output logs/participant-%A_%a.log "${job[@]}" participant "$@")
# A person whose job fails must not cancel the group job, which names all whom it leaves out.
group=$(sbatch --parsable --dependency "afterany:${array%;*}" \
    --cpus-per-task "${GROUP_CPUS:-4}" --output logs/group-%j.log \
    "${job[@]}" group "$@" ${cohort[@]+"${cohort[@]}"})
echo "Participant array $array, then group job $group. Logs go to ./logs."
