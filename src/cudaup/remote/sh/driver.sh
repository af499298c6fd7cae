# shellcheck shell=sh disable=SC2154
# A change of the driver's packages, and its rollback.
#
# drivers/KEY has a previous driver's packages, and the settings that a change of driver replaced.
# Until the new driver has been seen to work, driver-to-verify has the KEY to go back to.
#
# Each manager's own file gives:
#   save_package, repack and unpack_again, each NAME VERSION FOLDER; reinstall FOLDER
#   force_out, uninstall, remove_packages, release_holds and keep_dependencies, each NAME...
#   held_packages, save_kernel_packages FOLDER, take_back_kernel RELEASE FOLDER

driver_packages() { installed | only_the_driver; }
meta_packages() { installed | only_meta_packages; }
driver_and_meta_packages() { driver_packages && meta_packages; }
held_driver_and_meta_packages() { held_packages | only_the_driver; held_packages | only_meta_packages; }

# fetch_driver KEY: the present driver, in the preflight. A package that no repository still has
# is packed again from its files.
fetch_driver() (
    into=$work/notes/driver
    if ! has_runfile && [ -e "$state/drivers/$1/packages" ] &&
        [ "$(cat "$state/drivers/$1/packages")" = "$(driver_and_meta_packages)" ]; then
        cp -al "$state/drivers/$1" "$into"
        rm -rf "$into/files" "$into/paths" "$into/held" "$into/kernel" "$into/kernels"
    else
        mkdir -p "$into"
        driver_and_meta_packages >"$into/packages"
        while read -r name version; do
            save_package "$name" "$version" "$into" </dev/null ||
                { require_no_stall; repack "$name" "$version" "$into"; }
        done <"$into/packages"
        ! has_runfile || save_runfile "${1%%-*}" "$into"
    fi
    held_driver_and_meta_packages >"$into/held"
    bootable_kernels >"$into/kernels"
    save_kernel_packages "$into"
)

# A driver that the host came with is not cudaup's to remove, nor is one that takes its place.
note_own_driver() {
    for name in $(driver_packages | cut -d' ' -f1); do recorded "package $name" || note "driver replaced"; done
    ! has_runfile || note "driver replaced"
}

# keep_fetched_driver KEY: from here on, the settings that this step changes are saved with it.
keep_fetched_driver() {
    undo=$state/drivers/$1
    note_own_driver
    mkdir -p "$state/drivers"
    rm -rf "$undo"
    mv -T "$work/notes/driver" "$undo"
}

# The present driver is on disk before anything changes: the preflight fetches it with
# save_driver KEY, and the step itself starts with begin_driver_change KEY.
save_driver() { [ -z "$in_preflight" ] || [ -e "$state/driver-to-verify" ] || fetch_driver "$1"; }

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
    held=$(held_packages | only_the_driver | xargs)
    [ -z "$held" ] || die "These packages are held: $held. Release them with apt-mark unhold."
}

# Takes away what ties the driver down. The toolkit that a meta-package brought stays.
# shellcheck disable=SC2086
adopt_driver() {
    touch "$work/notes/adopting"
    metas=$(meta_packages | cut -d' ' -f1)
    release_holds $metas
    [ -z "$metas" ] || [ -n "$in_preflight" ] || { keep_dependencies $metas; force_out $metas; }
}

# require_only_driver_goes: of the packages on standard input, which a transaction would remove.
require_only_driver_goes() {
    others=$(but_the_driver)
    metas=$(echo "$others" | only_meta_packages)
    others=$(echo "$others" | except "$metas" | xargs)
    [ -z "$others" ] || die "That would remove $others, which cudaup did not install."
    [ -z "$metas" ] || [ -e "$work/notes/adopting" ] || die "That would remove the meta-packages" \
        "$(echo "$metas" | xargs). To allow it, set cuda_adopt=true; the toolkit stays."
}

# not_at VERSION NAME...: those that are offered at this version, and not installed at it.
not_at() (
    listing=$(installed | plain_names | sed -E 's/ [0-9]+:/ /')
    for name in $(offered "$@"); do echo "$listing" | grep -q "^$name $1-" || echo "$name"; done
)

# restore_files NAME...: unpacks them again from what was saved, if they are to stay at $version.
restore_files() {
    for name; do
        build=$(driver_packages | plain_names | awk -v name="$name" -v version="$version-" \
            '$1 == name && index($2, version) { print $2; exit }')
        [ -z "$build" ] || unpack_again "$name" "$build" "$undo"
    done
}

# outgoing OLD NEW: apt's "NAME-" for each package of a previous driver that has no successor.
outgoing() {
    [ "$1" = "$2" ] || driver_packages | while read -r name present; do
        case $present in *"$1"*) [ -n "$(offered "$2" "$name")" ] || echo "$name-" ;; esac
    done
}

# retire VERSION: removes what is left of a previous driver.
retire() {
    old=$(driver_packages | awk -v old="$1" '$1 ~ /-pinning-/ || index($2, old) { print $1 }' | sort -u)
    # shellcheck disable=SC2086
    [ -z "$old" ] || uninstall $old
}

# Under WSL, where the driver is Windows'.
# shellcheck disable=SC2086
remove_driver() {
    going=$(driver_packages | cut -d' ' -f1)
    [ -z "$going" ] || remove_packages $going
    unless_preflight ldconfig
}

# A host that came with a driver keeps one, with what rebuilds it for a new kernel.
disown_driver() {
    awk -v names="$DRIVER_NAMES|dkms|headers|kernel.*-devel" \
        '!($1 ~ /^(package|wanted)$/ && $2 ~ names && $2 !~ /cudnn|nvinfer|gdrdrv/)' "$state/record" |
        write "$state/record"
}

# restore_driver KEY: its packages, its settings, its module for each kernel, and then loaded.
restore_driver() {
    saved=$state/drivers/$1 release_saved=${1%%-*}
    now=$(driver_packages | grep -vxFf "$saved/packages" | cut -d' ' -f1 | sort -u)
    # shellcheck disable=SC2086
    [ -z "$now" ] || force_out $now
    [ ! -s "$saved/packages" ] || without_starting_services reinstall "$saved"
    [ ! -s "$saved/held" ] || xargs apt-mark hold <"$saved/held"
    [ ! -e "$saved/runfile" ] || restore_runfile "$saved"
    if [ "$1" != none ]; then
        kernels="$kernels $(kernels_since "$saved")"
        build_modules "$release_saved"
    fi
    sed -n 's/^service //p' "$state/record" | while read -r name; do enable_services "$name"; done
    snapshot_written
    touch "$saved/paths"
    while read -r path; do
        # Only the driver's own locks go back. Other parts may have come or gone since.
        ! is_lock_list "$path" || [ ! -f "$path" ] ||
            merge_locks "$saved/files$path" "$path" "$saved/files$path" "$DRIVER_NAMES" "$NOT_DRIVER"
        restore "$path" "$saved/files"
    done <"$saved/paths"
    ! recorded "initramfs rebuilt" || rebuild_initramfs
    if [ "$1" = none ]; then
        unload_drivers || true
        rm -f /run/cudaup/driver
    elif [ -e "$work/notes/reload" ] || [ "$(loaded_version)" != "$release_saved" ]; then
        (load_driver && refresh_cdi_specs) || true
    else
        rm -f /run/cudaup/driver
        start_services
    fi
    confirm_driver
}

# kernels_since FOLDER: those that have come since that driver was saved.
kernels_since() { [ ! -e "$1/kernels" ] || bootable_kernels | except "$(cat "$1/kernels")" | sort -V | xargs; }

# After a new driver has failed. A kernel that came with it must not boot with no module.
revert_driver() {
    [ -e "$state/driver-to-verify" ] || return 0
    previous_key=$(cat "$state/driver-to-verify")
    restore_driver "$previous_key"
    ended driver && ended load && ended fabric
    for release in $(kernels_since "$state/drivers/$previous_key"); do
        has_module "$release" || { [ "$release" != "$(uname -r)" ] && take_back_kernel "$release" "$saved"; } ||
            die "The previous driver has no module for the new kernel $release. Boot the previous kernel."
    done
}

# require_module_saved KEY: DKMS can build one for a later kernel, but a signed one cannot be made.
require_module_saved() {
    ! grep -qs '^linux-modules-nvidia' "$state/drivers/$1/packages" ||
        grep -q "^linux-modules-nvidia.*-${kernels##* } " "$state/drivers/$1/packages" ||
        die "The saved driver has no signed module for kernel ${kernels##* }, which came later." \
            "Boot the previous kernel and remove that one, then run again."
}

# roll_back_driver FROM TO. FROM is saved, so that this can be undone.
roll_back_driver() {
    if [ -n "$in_preflight" ]; then
        require_module_saved "$2"
        grep -qsx driver "$state/unfinished" || fetch_driver "$1"
        return
    fi
    [ ! -d "$work/notes/driver" ] || keep_fetched_driver "$1"
    echo "$2" | write "$state/driver-to-verify"
    [ "$1" = "$2" ] || (undo=$state/drivers/$1 && uninstall_runfile)
    touch "$work/notes/reload"
    restore_driver "$2"
    if job_holds_old_module && [ -d "$state/drivers/$1" ]; then
        (undo=$state/drivers/$2 && uninstall_runfile)
        restore_driver "$1"
        ended driver
        die "$LATE_JOB"
    fi
}
