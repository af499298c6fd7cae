# shellcheck shell=sh disable=SC2154
# A driver that NVIDIA's .run installer put there. It is saved as an archive of its files.

has_runfile() { [ -e /usr/bin/nvidia-uninstall ]; }

# runfile_paths VERSION: what its log lists, and what it is known to install, in case the log is
# lost. Links lead to its libraries and services. The modules may be DKMS's, and so not listed.
runfile_paths() {
    {
        sed -n 's/^[01]: \//\//p' /var/lib/nvidia/log
        find /usr/bin/nvidia-uninstall /usr/bin/nvidia-installer /usr/bin/nvidia-smi /var/lib/nvidia \
            /usr/src/nvidia-"$1" /lib/firmware/nvidia/"$1" /var/lib/dkms/nvidia/"$1"
        find /var/lib/dkms/nvidia -maxdepth 1 -lname "$1/*"
        find /usr/lib /usr/lib32 /usr/lib64 -maxdepth 3 \( -name "lib*.so.$1" -o -lname "lib*.so.$1" \)
        find /etc/systemd/system -lname '*/nvidia-*.service' ! -name '*fabric*' ! -name '*dcgm*' ! -name '*cdi*'
        find /lib/modules/ -name 'nvidia*.ko*' | while read -r file; do
            [ "$(modinfo -F version "$file")" != "$1" ] || echo "$file"
        done
    } 2>/dev/null | sort -u | while read -r path; do ! exists "$path" || printf '%s\n' "$path"; done
}

# save_runfile VERSION FOLDER
save_runfile() {
    # Beside packages, the libraries in use need not be the runfile's. Its log starts with its version.
    own=$(head -n 1 /var/lib/nvidia/log 2>/dev/null | grep -oE '[0-9]{3}\.[0-9]+(\.[0-9]+)?') || own=$1
    runfile_paths "$own" >"$2/runfile"
    sed 's|^/||' "$2/runfile" | tar -cf "$2/runfile.tar" -C / --no-recursion --xattrs -T -
}

# After the driver has been saved in $undo. The uninstaller deletes itself early on, so what an
# interruption leaves is deleted by the list.
uninstall_runfile() {
    [ -z "$in_preflight" ] && [ -e "$undo/runfile" ] && [ ! -e "$undo/uninstalled" ] || return 0
    ! has_runfile || /usr/bin/nvidia-uninstall --silent --skip-module-unload || true
    tac "$undo/runfile" | while read -r path; do
        case $path in /etc/systemd/*) [ ! -e "$path" ] || continue ;; esac
        if [ -d "$path" ] && [ ! -L "$path" ]; then rmdir "$path" 2>/dev/null || true
        elif exists "$path" && ! packaged "$path"; then rm -f "$path"
        fi
    done
    index_modules
    touch "$undo/uninstalled"
}

# restore_runfile FOLDER
restore_runfile() {
    rm -f "$1/uninstalled"
    tar -xpf "$1/runfile.tar" -C / --keep-directory-symlink --xattrs --xattrs-include='*'
    index_modules
    reload_units
}

index_modules() {
    ldconfig
    for release in $(bootable_kernels); do depmod -a "$release"; done
}
