# shellcheck shell=sh disable=SC2154
# Prints one fact a line: a word, then its values. Changes nothing and needs no root.
# The caller sets $prefix, $store_py to look into each build, $deleting to look for its users too,
# and $updates to ask the host's package sources for a newer driver.
# Most of the time goes on starting programs, so the shell's own commands are used where they will do.
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin:/usr/lib/wsl/lib"

say() { printf '%s\n' "$*"; }
has() { command -v "$1" >/dev/null; }
each() { while IFS= read -r line || [ -n "$line" ]; do say "$1" "$line"; line=; done; }
value() { value=; [ -r "$1" ] && read -r value <"$1"; }

system() {
    each os </etc/os-release || each os </usr/lib/os-release
    say arch "$(uname -m)"
    say hostname "$(uname -n)"
    say running "$(uname -r)"
    say uid "$(id -u)"
    getconf GNU_LIBC_VERSION
    g++ -dumpversion | each gcc
    value /proc/sys/kernel/random/boot_id && say boot "$value"
    grep -qw avx /proc/cpuinfo && say is avx
    [ -e /run/systemd/container ] || [ -e /.dockerenv ] || [ -e /run/.containerenv ] ||
        grep -qE '/(docker|kubepods|lxc)' /proc/1/cgroup && say is container
    [ -e /etc/nv_tegra_release ] && say is jetson
    [ -e /etc/dgx-release ] && say is dgx
    [ -e /etc/systemd/system/display-manager.service ] && say is desktop
    # The variable is four bytes of attributes, then 1 for on.
    [ -d /sys/firmware/efi ] && od -An -j4 -N1 -tu1 /sys/firmware/efi/efivars/SecureBoot-* | grep -qw 1 &&
        say is secure-boot
    for key in /var/lib/dkms/mok.pub /var/lib/shim-signed/mok/MOK.der; do
        [ -r "$key" ] && mokutil --test-key "$key" | grep -qE 'already (enrolled|in db)' && say is enrolled
    done
    folder=$prefix
    until [ -d "$folder" ]; do folder=$(dirname "$folder"); done
    [ -w "$folder" ] && say is writable
    [ -g "$prefix/" ] && find "$prefix/" -maxdepth 0 -perm -070 -printf 'is groups\n'
    stat -f -c 'file-system %T' "$folder"
    df -Pm "$folder" | awk 'NR == 2 { print "free prefix", $4, $6 }'
    df -Pm /usr | awk 'NR == 2 { print "free system", $4, $6 }'
}

kernels() {
    for release in $(bootable_kernels); do
        headers=no module=no
        [ -e "/lib/modules/$release/build/include" ] && headers=yes
        for version in $(module_versions "$release"); do module=yes && say module "$release" "$version"; done
        say kernel "$release" $headers $module "$(sed -n \
            's/^CONFIG_CC_VERSION_TEXT="[^ ]*\(gcc-[0-9]*\) .*/\1/p' "/boot/config-$release")"
    done
    sed -n 's/^saved_entry=/saved-entry /p' /boot/grub/grubenv /boot/grub2/grubenv
    sed -n 's/^GRUB_DEFAULT=/saved-entry /p' /etc/default/grub /etc/default/grub.d/*.cfg
}

gpus() {
    for device in /sys/bus/pci/devices/*; do
        value "$device/vendor"
        [ "$value" = 0x10de ] || continue
        holder=$(readlink "$device/driver")
        ids=
        for id in class device subsystem_device; do value "$device/$id"; ids="$ids${value:--} "; done
        say pci "$ids${holder##*/}"
    done
    bridges=$(connectx_data)
    [ -n "$bridges" ] && has_nvlink5_bridge && say is nvlink5
    for data in $bridges; do [ -r "$data" ] || say is connectx-unreadable; done
    # Under WSL the GPU is on no bus. Elsewhere nvidia-smi is avoided: it can hang or load modules.
    [ -e /usr/lib/wsl/lib/nvidia-smi ] &&
        timeout 60 /usr/lib/wsl/lib/nvidia-smi --query-gpu=pci.device_id,driver_version \
            --format=csv,noheader | each smi
}

list_packages() {
    starts='lib(cu|nv|npp)|linux-|kernel|g(cc|\+\+)|ca-c|efa'
    holds='nvidia|cuda|cudnn|dkms|nccl|rdma|ibverbs|infiniband|gdr|libfabric|numa|nsight'
    if [ -e /etc/debian_version ] && ! rpm -qa | grep -q .; then
        dpkg-query -Wf '${db:Status-Abbrev} ${Package} ${Version} ${Maintainer}\n' |
            awk '$1 ~ /^.[nc]/ { next } { $1 = $1 ~ /^.[iWt]$/ ? "ok" : "broken"; print }'
    else
        rpm -qa --qf 'ok %{NAME} %{VERSION}-%{RELEASE} %{VENDOR}\n'
    fi | grep -E "^[a-z]+ ($starts|[^ ]*($holds))"
}

# While dpkg or rpm is at work, packages look as an interruption leaves them.
mid_transaction() {
    grep -qsxE 'dpkg|apt|apt-get|dnf|dnf5|yum|zypper|rpm' /proc/[0-9]*/comm &&
        say "$packages" | awk '$1 == "broken" || ($2 !~ /^kernel|kmod|kmp/ && $2 in seen && seen[$2] != $3) { found = 1 }
            { seen[$2] = $3 } END { exit !found }'
}

software() {
    for home in /usr/local/cuda-* /usr/local/cuda /opt/cuda; do
        for library in cudart cublas cufft cusolver cusparse; do
            [ -e "$home/lib64/lib$library.so" ] || continue 2
        done
        version=$("$home/bin/nvcc" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p')
        [ -n "$version" ] && say toolkit "$version" "$(readlink -f "$home")"
    done
    # Only the system's Pythons: an environment must not hang on a shim or someone's venv.
    for python in /usr/bin/python3.* /usr/local/bin/python3.* "$state"/store/python-*/bin/python3.*; do
        for lib in lib lib64; do
            [ -x "$python" ] && [ -d "${python%/bin/*}/$lib/${python##*/}/ctypes" ] &&
                say python "${python##*/python}" "$python"
        done
        [ ! -x "$python" ] || ls "${python%/bin/*}/include/${python##*/}"*/Python.h >/dev/null ||
            say no-headers "$python"
    done
    for program in xz bzip2 gpgv docker dockerd podman containerd crio; do
        has $program && say program $program
    done
    [ -x /snap/bin/docker ] && say program docker
    ldconfig -p | grep -q 'libxml2\.so\.2 ' && say program libxml2
    # Where only root may read Docker's settings, the record has to do.
    cat /etc/docker/daemon.json 2>&1 | grep -qE '"nvidia"|denied' && say program docker-runtime
    own_sources | each source
    grep '^CUDA_HOME=' /etc/environment | each environment
    for path in /etc/zsh/zprofile /etc/fish /etc/csh/login.d /etc/csh.login; do
        [ -e $path ] && say startup $path
    done
    grep cudaup </etc/zsh/zprofile | each zprofile
}

# A prefix that is reached under another spelling goes by the one that it was installed under.
find_prefix() {
    recorded=$(sed -nE -e 's/^prefix //p' \
        -e 's#^file (.*)/(env\.sh|envs/[^/]+|cuda|python-for-verify)$#\1#p' "$prefix/.cudaup/record" |
        head -n 1)
    # shellcheck disable=SC3013 # Every sh on Linux has -ef.
    if [ "$recorded/.cudaup" -ef "$prefix/.cudaup" ]; then prefix=$recorded
    elif [ -n "$recorded" ]; then say moved-from "$recorded"
    fi
    state=$prefix/.cudaup cache=$prefix/.cudaup/cache
    say prefix "$prefix"
}

# The links and files that cudaup has made or edited: where each leads, or its hash.
made_files() {
    set -- "$prefix"/envs/* "$state"/store/*/lib/python3*/site-packages/_cudaup*.p*
    while read -r kind path; do
        case $kind$path in file/* | edited/*) set -- "$@" "$path" ;; esac
    done <"$state/record"
    find "$@" -maxdepth 0 -type l -printf 'link %p %l\n'
    find "$@" -maxdepth 0 -type f -exec sha256sum {} + | sed -E 's/^(\w+)  (.*)/file \2 \1/'
}

state() {
    [ ! -e "$state/lock" ] || flock -ns -E 75 "$state/lock" true
    [ $? = 75 ] && say is changing
    for name in unfinished last-run driver-to-verify record; do each $name <"$state/$name"; done
    for file in "$state/pending.json" "$state"/generations/*.json; do
        name=${file#"$state"/}
        [ -e "$file" ] && say "${name%%[./]*}" "$name" "$(tr -d '\r\n' <"$file")"
    done
    ls "$state/logs" | each log
    du -sk "$state"/drivers/* "$state/work" | sed 's|^\([0-9]*\).*/|size \1 |'
    [ -z "$deleting" ] || unused_cache | xargs -r du -sk | awk '{ kb += $1 } END { print "size", kb + 0, "cache" }'
    find "$cache/tools" -maxdepth 1 -type f -size +0 -perm -u+x -printf 'tool %f\n'
    made_files
}

# Release 0.1 kept what its last run had replaced in former/.
state_of_record_1() {
    [ -d "$state/left" ] || [ -d "$state/former" ] && say is unmigrated
    stat -c 'last-run-time %Y' "$state/last-run"
    while read -r path; do
        copy=$state/former/files$path
        say former "$path" "$(readlink "$copy" || { [ -e "$copy" ] && say file; } || say none)"
    done <"$state/former/paths"
    [ -d "$state/former/driver" ] && say is former-driver
    [ -e "$state/former/driver/unproven" ] && say is former-unproven
    each former-package <"$state/former/driver/packages"
}

builds() {
    for folder in "$state"/store/*.incomplete; do
        [ -e "$folder" ] && folder=${folder%.*} && say build "${folder##*/}" incomplete
    done
    for folder in "$state"/store/*/; do
        folder=${folder%/} && name=${folder##*/} status=leftover
        [ -d "$folder" ] && [ ! -e "$folder.incomplete" ] || continue
        [ -e "$folder/.deleting" ] && status=deleting
        [ -e "$folder/.complete" ] && status=complete
        say build "$name" $status
        while read -r pattern; do
            # shellcheck disable=SC2086 # It is a pattern.
            set -- $pattern
            say needs "$name" "$([ -e "$1" ] && say met || say unmet)" "$pattern"
        done <"$folder/.complete"
    done
}

contents() {
    [ -n "$helper" ] && [ -n "$store_py" ] && [ -d "$state/store" ] &&
        "$helper" -IBS -c "$store_py" describe "$state/store" ${deleting:+--users}
}

# lost_files PACKAGE...: "PACKAGE PATH" for their libraries, programs, modules and firmware.
lost_files() {
    [ $# != 0 ] || return 0
    { dpkg-query -L "$@"
      rpm -q --qf '[%{FILEFLAGS:fflags}%{FILESTATES:fstate} %{FILENAMES}\n]' "$@" | sed -n 's/^normal //p'
    } | grep -E '^/.*(\.so[.0-9]*|/bin/[^/]+|\.ko[.a-z]*|/firmware/.*\.bin|/dkms\.conf)$' |
        while read -r path; do
            [ -s "$path" ] || [ -L "$path" ] ||
                say "$({ dpkg-query -S "$path" || rpm -qf --qf '%{NAME}:' "$path"; } | cut -d: -f1)" "$path"
        done
}

# The toolkit's and the components' packages that cudaup added.
added_libraries() {
    sed -nE 's/^package ((cuda-|lib(cublas|cudnn|cufft|curand|cus|cutensor|nccl|nvinfer|nvjit))[^ ]*)$/\1/p' "$state/record"
}

# shellcheck disable=SC2046
{
    find_prefix
    helper=$(find_python) && say is python
    packages=$(list_packages)
    say "$packages" | sed 's/^/package /'
    [ "$state" = /opt/cudaup/.cudaup ] && mid_transaction && say is changing
    if [ -d "$state" ]; then state; state_of_record_1; builds; lost_files $(added_libraries) | each lost-file; fi
    # Reading the builds takes as long as all the rest, which therefore runs beside it.
    contents | {
        { system; kernels; gpus; driver; software; } </dev/null
        [ -z "$updates" ] || { say is asked-for-offers && offers </dev/null | each offer; }
        cat
    }
    say end of facts
} 2>/dev/null </dev/null | iconv -c -f utf-8 -t utf-8
