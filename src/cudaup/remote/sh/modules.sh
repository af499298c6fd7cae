# shellcheck shell=sh disable=SC2154
# The driver in the kernel: building its module, loading it, and the services that go with it.
DRIVER_SERVICES='nvidia-persistenced nvidia-fabricmanager'

# Every CUDA process holds nvidia_uvm.
no_jobs() { [ "$(cat /sys/module/nvidia_uvm/refcnt 2>/dev/null || echo 0)" = 0 ]; }
require_no_jobs() { no_jobs || die "GPU jobs are running. Stop them, then run again."; }

# A job that starts during a swap holds the previous module, which the new libraries refuse.
job_holds_old_module() { ! no_jobs && [ "$(loaded_version)" != "$(library_version)" ]; }
LATE_JOB="A GPU job started during the change, and holds the previous driver. Set cuda_drain."
require_no_late_job() { ! job_holds_old_module || die "$LATE_JOB"; }

# A transaction that would bring a kernel is refused, unless the plan has said that one may come.
allow_kernel() {
    ! grep -qsE '^exclude(pkgs)? *=.*kernel' /etc/dnf/dnf.conf ||
        die "That takes a new kernel, and /etc/dnf/dnf.conf excludes kernels."
    touch "$work/notes/kernel-allowed"
}

# require_no_kernel PACKAGES: those of a simulated transaction that hold a kernel.
require_no_kernel() {
    [ -z "$1" ] || [ -e "$work/notes/kernel-allowed" ] ||
        die "That would install the kernel $1, which the plan does not have. Upgrade the kernel first."
}

# $gone has what the next boot's kernel needs for its module, and no repository has.
require_nothing_gone() {
    [ -z "$gone" ] || die "No repository that answered has $(echo "$gone" | xargs), which kernel" \
        "${kernels##* } needs. To take the newest kernel, set cuda_reboot=true."
}

# has_module KERNEL [VERSION]
has_module() { module_versions "$1" | grep -qx -e "${2:-.*}" -e unknown; }

# build_modules [VERSION]: a package builds its module for some kernels only, and a failed build
# does not always fail it.
build_modules() {
    for release in $kernels; do
        [ -e "/lib/modules/$release/build" ] && has dkms && ! has_module "$release" "${1:-}" || continue
        for conf in /usr/src/nvidia*-${1:-[0-9][0-9][0-9].*}/dkms.conf; do
            [ -e "$conf" ] || continue
            module=${conf%/*} && module=${module##*/}
            # DKMS would not build again what it believes to be installed.
            dkms remove -m "${module%-*}" -v "${module##*-}" -k "$release" >/dev/null 2>&1 || true
            dkms install --force -m "${module%-*}" -v "${module##*-}" -k "$release" || true
        done
    done
}

# require_modules VERSION. The last of $kernels is that of the next boot, unless a new one has come.
require_modules() {
    new=$(bootable_kernels | except "$kernels_before" | sort -V | xargs)
    kernels="$kernels${new:+ $new}"
    build_modules "$1"
    has_module "${kernels##* }" "$1" ||
        fail "DKMS did not build the NVIDIA module for kernel ${kernels##* }."
}

# The rollback takes that log away, and with it the cause.
show_build_log_on_failure() {
    kernels_before=$(bootable_kernels)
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

# An initramfs that is older than the module, and has a copy of it, would load the previous one.
refresh_initramfs() {
    for image in "/boot/initrd.img-${kernels##* }" "/boot/initramfs-${kernels##* }.img" "/boot/initrd-${kernels##* }"; do
        [ -n "$(find "/lib/modules/${kernels##* }/" -name 'nvidia*.ko*' -cnewer "$image" 2>/dev/null)" ] || continue
        ! { lsinitramfs "$image" || lsinitrd "$image"; } 2>/dev/null | grep -qE '/nvidia(-current.*)?\.ko' ||
            rebuild_initramfs
    done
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

start_services() {
    for service in $DRIVER_SERVICES; do
        [ -z "$(loaded_version)" ] || ! systemctl is-enabled --quiet "$service" ||
            systemctl start "$service" || true
    done
}

# /run/cudaup/driver says "pending" until a new driver is loaded, and "tried" if that takes a reboot.
driver_changed() { echo pending | write /run/cudaup/driver; }
awaits_reboot() { grep -qsx tried /run/cudaup/driver && [ "$(loaded_version)" != "$(library_version)" ]; }

# The kernel refuses to unload a module that a desktop or a job is using.
unload_drivers() {
    no_jobs || return
    # shellcheck disable=SC2086
    ! has_systemd || systemctl stop $DRIVER_SERVICES 2>/dev/null || true
    for module in gdrdrv efa_nv_peermem nvidia_drm nvidia_modeset nvidia_peermem nvidia_uvm nvidia \
        nouveau nova_drm nova_core; do
        [ -d "/sys/module/$module" ] || continue
        modprobe -r $module || return
        case $module in nouveau | nova*) ;; *) unloaded="$module ${unloaded:-}" ;; esac
    done
}

# What was loaded beside the driver, such as GPUDirect's modules, comes back with it.
reload_modules() {
    [ -n "$(loaded_version)" ] || return 0
    for module in ${unloaded:-}; do modprobe "$module" 2>/dev/null || true; done
}

# Where the running kernel will not take the new driver, the facts then report a reboot as
# needed. But a previous driver that has been unloaded must be replaced by one that loads.
load_driver() {
    previous=$(loaded_version) outcome=tried
    if has_module "$(uname -r)" "$(library_version)" && unload_drivers; then
        if modprobe nvidia && modprobe nvidia-uvm; then
            outcome=loaded
        else
            dmesg 2>/dev/null | grep -E 'NVRM|nvidia' | tail -n 10 || true
            [ -z "$previous" ] || die "The new driver's module does not load."
        fi
    fi
    reload_modules
    start_services
    echo $outcome | write /run/cudaup/driver
}

# make_device_nodes PROGRAM. Where that cannot, loading the modules again has udev make them.
make_device_nodes() {
    ! awaits_reboot || return 0
    "$1" || true
    if [ -n "$(loaded_version)" ] && ! has_device_nodes && unload_drivers; then "$1" || true; fi
    reload_modules
    start_services
}

# start_fabric_manager [MODULE...]: those that it needs on a board with NVLink 5.
start_fabric_manager() {
    if [ $# != 0 ] && ! has_nvlink5_bridge && ! grep -qsx 0x068000 /sys/bus/pci/devices/*/class; then
        note "nvswitch none"
        systemctl disable --now nvidia-fabricmanager
        remark "This machine does not see its NVSwitches, so Fabric Manager is left to its hypervisor."
        return
    fi
    mask=/etc/systemd/system/nvidia-fabricmanager.service
    if [ "$(readlink $mask)" = /dev/null ]; then track $mask && rm $mask && systemctl daemon-reload; fi
    enable_services nvidia-fabricmanager
    [ -n "$(loaded_version)" ] && ! awaits_reboot || return 0
    for module; do modprobe "$module"; done
    systemctl reset-failed nvidia-fabricmanager 2>/dev/null || true
    systemctl start nvidia-fabricmanager && return
    journalctl --no-pager -n 20 -o cat -u nvidia-fabricmanager
    fail "Fabric Manager does not start."
}

# A spec describes the driver of the moment, so it is not recorded: nothing should put it back.
refresh_cdi_specs() {
    loaded=$(loaded_version)
    [ -n "$loaded" ] && has nvidia-ctk && ! awaits_reboot || return 0
    for spec in $(cdi_specs | cut -d' ' -f1 | uniq); do
        ! grep -qwF "$loaded" "$spec" || continue
        nvidia-ctk cdi generate --output="$work/notes/${spec##*/}"
        cp -p "$spec" "$spec.previous"
        write "$spec" "$(stat -Lc %a "$spec")" <"$work/notes/${spec##*/}"
        remark "Wrote $spec again for driver $loaded. What it held is in $spec.previous."
    done
}
