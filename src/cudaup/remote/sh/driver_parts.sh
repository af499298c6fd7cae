# shellcheck shell=sh disable=SC2034
# What counts as the driver, for the facts and the steps alike.
DRIVER_NAMES='nvidia-([^cg]|c[^o]|co[^n]|g[^d])|nvidia[0-9]*$|^cuda-drivers|^lib(cuda1|cudadebugger|nvcuvid|nvoptix|nvsdm|XNVCtrl)'
# Ubuntu's -nvidia kernels, nouveau's firmware, Debian's own CUDA, Amazon Linux's repository entry.
NOT_DRIVER='^linux-(image|headers|tools|nvidia|modules-([0-9]|extra))|firmware-nvidia-graphics'
NOT_DRIVER="$NOT_DRIVER|^kernel-firmware|^nvidia-(gpu-firmware|release|docker|cudnn|cuda-(toolkit|dev|gdb))"
# These are no part of it, but depend on it.
META_PACKAGES='^cuda(-runtime|-demo-suite)?(-[0-9]+-[0-9]+)?$'
# Where dnf 4, dnf 5, yum and zypper keep their version locks.
LOCK_LISTS='/etc/dnf/plugins/versionlock.list /etc/dnf/versionlock.toml'
LOCK_LISTS="$LOCK_LISTS /etc/yum/pluginconf.d/versionlock.list /etc/zypp/locks"

# Filters of lines that start with a package's name.
only_the_driver() { awk -v names="$DRIVER_NAMES" -v but="$NOT_DRIVER" '$1 ~ names && $1 !~ but'; }
but_the_driver() { awk -v names="$DRIVER_NAMES" -v but="$NOT_DRIVER" '$1 !~ names || $1 ~ but'; }
only_meta_packages() { awk -v names="$META_PACKAGES" '$1 ~ names'; }

loaded_version() { cat /sys/module/nvidia/version 2>/dev/null || true; }

# linked_libraries NAME-PATTERN: the files that the loader would take, in its order.
linked_libraries() {
    ldconfig -p | awk -v name="^lib($1)[.]so[.][0-9]+$" '$1 ~ name && /64/ { print $NF }' | xargs -r readlink -f
}

libcuda() { linked_libraries cuda | grep -v /compat/ | head -n 1; }
library_version() { libcuda | sed 's/.*[.]so[.]//'; }

bootable_kernels() {
    for folder in /lib/modules/*; do
        if [ -e "/boot/vmlinuz-${folder##*/}" ] || [ -e "/boot/Image-${folder##*/}" ] || [ -e "$folder/vmlinuz" ]
        then echo "${folder##*/}"
        fi
    done
}

# module_versions KERNEL: of each nvidia module that modprobe could load; Debian allows several.
module_versions() {
    sed -nE 's#^(.*/nvidia(-current(-open)?|-tesla(-[0-9]+)?)?\.ko[.a-z]*):.*#\1#p' \
        "/lib/modules/$1/modules.dep" 2>/dev/null | while read -r file; do
        [ ! -e "/lib/modules/$1/$file" ] || modinfo -F version "/lib/modules/$1/$file" | grep . || echo unknown
    done
}

# "PATH VERSION" for each driver whose files a CDI spec names.
cdi_specs() {
    grep -lsE 'kind"?: *"?nvidia\.com/gpu\b' /etc/cdi/*.yaml /etc/cdi/*.json /run/cdi/*.yaml /run/cdi/*.json |
        while read -r spec; do
            grep -owE '[0-9]{3}\.[0-9]+(\.[0-9]+)?' "$spec" | sort -u | while read -r named; do
                echo "$spec $named"
            done
        done
}

# The switches of B200 and B300 sit behind a ConnectX bridge, whose data only root may read.
connectx_data() { grep -lsx 0x15b3 /sys/bus/pci/devices/*/vendor | sed 's/vendor$/vpd/'; }
has_nvlink5_bridge() { connectx_data | xargs -r grep -lsa SW_MNG | grep -q .; }

# Whether each GPU has its device node, and the nodes that all share are there.
has_device_nodes() {
    [ -e /dev/nvidiactl ] && [ -e /dev/nvidia-uvm ] &&
        [ "$(find /dev -maxdepth 1 -name 'nvidia[0-9]*' | wc -l)" -ge \
            "$(find /sys/bus/pci/devices/*/driver -maxdepth 0 -lname '*/nvidia' 2>/dev/null | wc -l)" ]
}
