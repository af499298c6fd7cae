#!/bin/sh
# Written by cudaup, which will overwrite changes.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
modprobe -a nvidia nvidia-uvm || exit
# Run by root, this makes the GPUs' nodes, with the owner and mode that the module's options give.
nvidia-smi -L >/dev/null
[ -e /dev/nvidia-uvm ] ||
    mknod -m 666 /dev/nvidia-uvm c "$(awk '$2 == "nvidia-uvm" { print $1 }' /proc/devices)" 0
