# shellcheck shell=sh
# Finds Slurm's commands for root, whose PATH under sudo lacks a site's own build of them.
export LC_ALL=C
if ! command -v scontrol >/dev/null; then
    slurmd=$(grep -lsx slurmd /proc/[0-9]*/comm | head -n 1)
    slurmd=$(readlink "${slurmd%/comm}/exe") && PATH=$PATH:${slurmd%/*/*}/bin
fi
