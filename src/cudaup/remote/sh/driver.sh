# shellcheck shell=sh disable=SC2154
DRIVER_NAMES='nvidia-([^cg]|c[^o]|co[^n]|g[^d])|nvidia[0-9]*$|^cuda-drivers|^lib(cuda1|cudadebugger|nvcuvid|nvoptix|nvsdm|XNVCtrl)'
# Ubuntu's -nvidia kernels, nouveau's firmware, Debian's own CUDA, Amazon Linux's repository entry.
NOT_DRIVER='^linux-(image|headers|tools|nvidia|modules-([0-9]|extra))|firmware-nvidia-graphics'
NOT_DRIVER="$NOT_DRIVER|^kernel-firmware|^nvidia-(gpu-firmware|release|docker|cudnn|cuda-(toolkit|dev|gdb))"
DRIVER_SERVICES='nvidia-persistenced nvidia-fabricmanager'

driver_packages() { installed | awk -v names="$DRIVER_NAMES" -v but="$NOT_DRIVER" '$1 ~ names && $1 !~ but'; }
but_the_driver() { awk -v names="$DRIVER_NAMES" -v but="$NOT_DRIVER" '$1 !~ names || $1 ~ but'; }
loaded_version() { cat /sys/module/nvidia/version 2>/dev/null || true; }
has_systemd() { [ -d /run/systemd/system ]; }

# Every CUDA process holds nvidia_uvm.
no_jobs() { [ "$(cat /sys/module/nvidia_uvm/refcnt 2>/dev/null || echo 0)" = 0 ]; }
require_no_jobs() { no_jobs || die "GPU jobs are running. Stop them, then run again."; }

# A change of driver is over when the new one has been loaded or, after a reboot, verified.
amid_driver_change() {
    [ -e "$state/former/driver/unproven" ] ||
        { [ -e "$state/former/driver" ] && grep -qsxE 'driver|load' "$state/unfinished"; }
}

keep_driver() { rm -f "$state/former/driver/unproven"; }

# The way back is on disk before the way forward is taken.
save_driver() {
    if [ ! -e "$work/notes/driver" ] && amid_driver_change; then return 0; fi
    if [ -z "$in_preflight" ]; then
        mkdir -p "$state/former"
        while read -r name _; do
            recorded "package $name" || note "driver replaced"
        done <"$work/notes/driver/packages"
        mv -T "$work/notes/driver" "$state/former/driver"
        return
    fi
    mkdir -p "$work/notes/driver"
    driver_packages | tee "$work/notes/driver/packages" | while read -r name version; do
        save "$name" "$version" "$work/notes/driver" ||
            die "No repository still has $name $version, so a failed change could not be undone." \
                "Bring the driver up to date with the package manager, then run again."
    done
}

# outgoing OLD NEW: apt's "NAME-" for each package of the previous driver that has no successor.
outgoing() {
    driver_packages | while read -r name present; do
        case $present in *"$1"*) [ -n "$(offered "$2" "$name")" ] || echo "$name-" ;; esac
    done
}

# retire VERSION: removes what is left of the previous driver.
retire() {
    old=$(driver_packages | awk -v old="$1" '$1 ~ /-pinning-/ || index($2, old) { print $1 }')
    # shellcheck disable=SC2086
    [ -z "$old" ] || uninstall $old
}

# A host that came with a driver keeps one, with what rebuilds it for a new kernel.
disown_driver() {
    awk -v names="$DRIVER_NAMES|dkms|headers|kernel.*-devel" \
        '!($1 ~ /^(package|wanted)$/ && $2 ~ names && $2 !~ /cudnn|nvinfer|gdrdrv/)' "$state/record" |
        write "$state/record"
}

# A service that cannot start yet would fail its package's install, and so would a masked one.
# The condition lapses with this process, however that ends.
without_starting_services() {
    if [ -n "$in_preflight" ] || ! has_systemd; then "$@"; return; fi
    for service in $DRIVER_SERVICES; do
        printf '[Unit]\nConditionPathExists=!/proc/%s\n' $$ |
            write "/run/systemd/system/$service.service.d/cudaup.conf"
    done
    systemctl daemon-reload
    outcome=0
    "$@" || outcome=$?
    for service in $DRIVER_SERVICES; do rm "/run/systemd/system/$service.service.d/cudaup.conf"; done
    systemctl daemon-reload
    return $outcome
}

# enable_services NAME...: those of them that the packages brought.
enable_services() {
    for service; do
        [ -e "/lib/systemd/system/$service.service" ] ||
            [ -e "/usr/lib/systemd/system/$service.service" ] || continue
        ! systemctl is-enabled --quiet "$service" || continue
        note "service $service"
        systemctl enable "$service"
    done
}

disable_services() { for service; do systemctl disable "$service" || true; done; }

has_module() {
    find "/lib/modules/$1/" -name 'nvidia*.ko*' |
        grep -qE '/nvidia(-current(-open)?|-tesla-[0-9]+)?\.ko'
}

# require_modules KERNEL...: a failed DKMS build does not always fail the package.
require_modules() {
    for kernel; do
        if ! has_module "$kernel" && [ -e "/lib/modules/$kernel/build" ]; then
            dkms autoinstall -k "$kernel" || true
        fi
    done
    # The last is the kernel of the next boot.
    has_module "$kernel" && return
    fail "DKMS did not build the NVIDIA module for kernel $kernel."
}

# The rollback takes that log away, and with it the cause.
show_build_log_on_failure() {
    trap '[ $? = 0 ] || for file in /var/lib/dkms/nvidia*/*/build/make.log; do
        grep -sE -m 5 "rror|ERROR" "$file" || tail -n 5 "$file" 2>/dev/null || true
    done' EXIT
}

rebuild_initramfs() {
    note "initramfs rebuilt"
    if has update-initramfs; then update-initramfs -u -k all
    elif has dracut; then dracut --force --regenerate-all
    fi
    rm -f "$state/initramfs-due"
}

driver_changed() { echo pending | write /run/cudaup/driver; }

# The kernel refuses to unload a module that a desktop or a job is using.
unload_drivers() {
    no_jobs || return
    # shellcheck disable=SC2086
    ! has_systemd || systemctl stop $DRIVER_SERVICES 2>/dev/null || true
    for module in gdrdrv efa_nv_peermem nvidia_drm nvidia_modeset nvidia_peermem nvidia_uvm nvidia \
        nouveau nova_core; do
        [ ! -d "/sys/module/$module" ] || modprobe -r $module || return
    done
}

# Where the running kernel will not take the new driver, the survey then reports a reboot as
# needed. But a previous driver that has been unloaded must be replaced by one that loads.
load_driver() {
    previous=$(loaded_version)
    if has_module "$(uname -r)" && unload_drivers && ! { modprobe nvidia && modprobe nvidia-uvm; }
    then
        dmesg 2>/dev/null | grep -E 'NVRM|nvidia' | tail -n 10 || true
        [ -z "$previous" ] || die "The new driver's module does not load."
    fi
    for service in $DRIVER_SERVICES; do
        [ -z "$(loaded_version)" ] || ! systemctl is-enabled --quiet "$service" ||
            systemctl start "$service" || true
    done
    if [ -n "$previous" ] && [ "$(loaded_version)" = "$previous" ] && [ -s "$state/former/driver/packages" ]
    then
        touch "$state/former/driver/unproven"
    fi
    echo tried | write /run/cudaup/driver
}

restore_driver() {
    saved=$state/former/driver
    now=$(driver_packages | grep -vxFf "$saved/packages" | cut -d' ' -f1)
    # shellcheck disable=SC2086
    [ -z "$now" ] || force_out $now
    [ ! -s "$saved/packages" ] || without_starting_services reinstall "$saved"
    sed -n 's/^service //p' "$state/record" | while read -r name; do enable_services "$name"; done
}

# Back to how the host was before the last run that changed it.
roll_back() {
    mkdir -p "$state/former"
    if [ -e "$state/former/driver" ]; then
        restore_driver
        restore_former_files
        ! recorded "initramfs rebuilt" || rebuild_initramfs
        if [ -s "$state/former/driver/packages" ]; then
            grep -qwF "$(loaded_version | grep . || echo none)" "$state/former/driver/packages" ||
                (load_driver) || true
        else
            unload_drivers || true
            rm -f /run/cudaup/driver
        fi
    else
        restore_former_files
    fi
    ! recorded "file /etc/ld.so.conf.d/zz-cudaup.conf" || ldconfig
    rm -rf "$state/former" "$state/unfinished"
}
