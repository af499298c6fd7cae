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

# A job that starts during a swap holds the previous module, which the new libraries refuse.
job_holds_old_module() { ! no_jobs && ! driver_packages | grep -qwF "$(loaded_version)"; }
LATE_JOB="A GPU job started during the change, and holds the previous driver. Set cuda_drain."
require_no_late_job() { ! job_holds_old_module || die "$LATE_JOB"; }

# drivers/KEY has a previous driver's packages, and the settings that a change of driver replaced.
# Until the new driver has been seen to work, driver-to-verify has the KEY to go back to.

# fetch_driver KEY: the present driver's packages, in the preflight. Fails if one is not available.
fetch_driver() (
    into=$work/notes/driver
    if [ -e "$state/drivers/$1/packages" ] &&
        [ "$(cat "$state/drivers/$1/packages")" = "$(driver_packages)" ]; then
        cp -al "$state/drivers/$1" "$into" && rm -rf "$into/files" "$into/paths"
        exit
    fi
    mkdir -p "$into"
    driver_packages | tee "$into/packages" | while read -r name version; do
        save "$name" "$version" "$into" || { echo "$name $version" >"$work/notes/unavailable" && exit 1; }
    done && exit
    rm -r "$into"
    exit 1
)

# keep_fetched_driver KEY: from here on, the settings that this step changes are saved with it.
keep_fetched_driver() {
    undo=$state/drivers/$1
    while read -r name _; do
        recorded "package $name" || note "driver replaced"
    done <"$work/notes/driver/packages"
    mkdir -p "$state/drivers"
    rm -rf "$undo"
    mv -T "$work/notes/driver" "$undo"
}

# The way back is on disk before the way forward is taken: the preflight fetches it with
# save_driver KEY, and the step itself starts with begin_driver_change KEY.
save_driver() {
    [ -n "$in_preflight" ] && [ ! -e "$state/driver-to-verify" ] || return 0
    fetch_driver "$1" ||
        die "No repository still has $(cat "$work/notes/unavailable"), so a failed change could" \
            "not be undone. Update the driver with the package manager, then run again."
}

begin_driver_change() {
    [ -z "$in_preflight" ] || return 0
    if [ ! -e "$state/driver-to-verify" ]; then
        keep_fetched_driver "$1"
        echo "$1" | write "$state/driver-to-verify"
    fi
    undo=$state/drivers/$(cat "$state/driver-to-verify")
}

confirm_driver() {
    rm -f "$state/driver-to-verify"
    rm -rf "$state/drivers/none"
}

# A host's first driver displaced nothing, so there is nothing to go back to once it is in.
confirm_first_driver() { ! grep -qsx none "$state/driver-to-verify" || confirm_driver; }

require_no_holds() {
    held=$(apt-mark showhold 2>/dev/null | grep -E "$DRIVER_NAMES" | xargs)
    [ -z "$held" ] || die "These packages are held: $held. Release them with apt-mark unhold."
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
without_starting_services() (
    if [ -z "$in_preflight" ] && has_systemd; then
        trap allow_services EXIT
        for service in $DRIVER_SERVICES; do
            printf '[Unit]\nConditionPathExists=!/proc/%s\n' $$ |
                write "/run/systemd/system/$service.service.d/cudaup.conf"
        done
        systemctl daemon-reload
    fi
    "$@"
)

allow_services() {
    for service in $DRIVER_SERVICES; do rm -f "/run/systemd/system/$service.service.d/cudaup.conf"; done
    systemctl daemon-reload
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

# A package builds its module for some kernels only, and a failed build does not always fail it.
build_modules() {
    for kernel in $kernels; do
        if ! has_module "$kernel" && [ -e "/lib/modules/$kernel/build" ]; then
            dkms autoinstall -k "$kernel" || true
        fi
    done
}

# The last of $kernels is that of the next boot.
require_modules() {
    build_modules
    has_module "${kernels##* }" || fail "DKMS did not build the NVIDIA module for kernel ${kernels##* }."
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

# Where the running kernel will not take the new driver, the facts then report a reboot as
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
    echo tried | write /run/cudaup/driver
}

# restore_driver KEY: its packages, its settings, its module for each kernel, and then loaded.
restore_driver() {
    saved=$state/drivers/$1
    now=$(driver_packages | grep -vxFf "$saved/packages" | cut -d' ' -f1)
    # shellcheck disable=SC2086
    [ -z "$now" ] || force_out $now
    if [ -s "$saved/packages" ]; then
        without_starting_services reinstall "$saved"
        build_modules
    fi
    sed -n 's/^service //p' "$state/record" | while read -r name; do enable_services "$name"; done
    snapshot_written
    touch "$saved/paths"
    while read -r path; do restore "$path" "$saved/files"; done <"$saved/paths"
    ! recorded "initramfs rebuilt" || rebuild_initramfs
    if [ ! -s "$saved/packages" ]; then
        unload_drivers || true
        rm -f /run/cudaup/driver
    elif [ -e "$work/notes/reload" ] || ! grep -qwF "$(loaded_version | grep . || echo none)" "$saved/packages"; then
        (load_driver) || true
    fi
    confirm_driver
}

# After a new driver has failed.
revert_driver() {
    [ -e "$state/driver-to-verify" ] || return 0
    restore_driver "$(cat "$state/driver-to-verify")"
    ended driver && ended load
}

# roll_back_driver FROM TO. FROM is saved, where its packages are available, so that this can be
# undone. A rollback must work with no network too.
roll_back_driver() {
    if [ -n "$in_preflight" ]; then
        grep -qsx driver "$state/unfinished" || fetch_driver "$1" || true
        return
    fi
    [ ! -d "$work/notes/driver" ] || keep_fetched_driver "$1"
    echo "$2" | write "$state/driver-to-verify"
    touch "$work/notes/reload"
    restore_driver "$2"
    if job_holds_old_module && [ -d "$state/drivers/$1" ]; then
        restore_driver "$1"
        ended driver
        die "$LATE_JOB"
    fi
}
