# shellcheck shell=sh disable=SC2154
# The part of facts.sh that looks at the driver. $packages has "STATUS NAME VERSION MAKER" lines.

driver() {
    value /sys/module/nvidia/version && say loaded "$value"
    each nvrm </proc/driver/nvidia/version
    value /sys/module/nvidia_uvm/refcnt && [ "$value" != 0 ] && say is busy
    value /run/cudaup/driver && say activation "$value"
    linked_libraries 'cuda|cudnn|nvidia-ml' | each library
    find /usr/src/nvidia*/dkms.conf | each module-source

    [ -e /usr/bin/nvidia-uninstall ] && say is runfile
    grep -rqs '^[^#]*/cuda/repos/ubuntu' /etc/apt/sources.list /etc/apt/sources.list.d &&
        say is nvidia-ubuntu
    [ -e /run/nvidia/driver ] && say is driver-container
    # A blacklist only stops loading at boot. The other two make `modprobe nvidia` fail.
    grep -qsE '^blacklist nvidia *$' /etc/modprobe.d/*.conf /lib/modprobe.d/*.conf && say is blacklisted
    grep -lsE '^\s*(alias\s+nvidia\s+off|install\s+nvidia\s+\S*(false|true))\s*$' \
        /etc/modprobe.d/*.conf /lib/modprobe.d/*.conf | each disabled-by
    has nvidia-gridd && say is gridd
    names=$(say "$packages" | cut -d' ' -f2 | sort -u)
    say "$names" | only_meta_packages | each meta-package
    names=$(say "$names" | only_the_driver)
    if [ -n "$names" ]; then
        say "$names" | each driver-package
        # shellcheck disable=SC2046,SC2086 # dpkg wants the CPU of one that is there for two.
        lost_files $(dpkg-query -Wf '${binary:Package} ' $names || say "$names") | each lost-driver-file
        holds | only_the_driver | each held
    fi

    # With this helper, the first program to use a GPU makes the nodes.
    [ -d /sys/module/nvidia ] && [ ! -u /usr/bin/nvidia-modprobe ] && ! has_device_nodes &&
        say is without-device-nodes
    has nv-fabricmanager && say fabric-manager "$(systemctl is-enabled nvidia-fabricmanager)" \
        "$(systemctl is-active nvidia-fabricmanager)"
    cdi_specs | each cdi
    for program in dkms nvidia-ctk; do has $program && say program $program; done
}

# The packages that someone other than cudaup keeps from changing.
holds() {
    dpkg --get-selections | awk '$2 == "hold" { print $1 }'
    sed -nE 's/^exclude(pkgs)? *=//p' /etc/dnf/dnf.conf | tr ', ' '\n' | sed -n 's/.*nvidia.*/nvidia-*/p'
    for locks in $LOCK_LISTS; do
        [ -e "$locks" ] || continue
        { cat "$state/last-written$locks" | grep -vxFf - "$locks"; grep -xFf "$state/original$locks" "$locks"; } |
            sed -E '/^#/d; s/^(solvable_name: |name = "|[0-9]+:)//; s/(-[0-9]+[:.].*|")$//'
    done
}

# What the host's own sources offer of the package that holds libcuda, as "SOURCE VERSION".
# The package manager's lists may be old, and cudaup's hold hides newer releases from it.
offers() {
    library=$(libcuda | grep .) && scratch=$(mktemp -d) || return
    use_relay "$scratch"
    if name=$(dpkg-query -S "$library"); then deb_offers "${name%%:*}"
    elif name=$(rpm -qf --qf '%{NAME}' "$library"); then rpm_offers "$name"
    fi | sort -u
    rm -rf "$scratch"
}

# A URL with a login in it is passed over, since it would show in the list of processes.
deb_offers() {
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format '$(URI)' 'Identifier: Packages' |
        grep -E "/cuda/repos/|/(non-free|restricted)/binary-$(dpkg --print-architecture)/" | grep -v @ |
        sed 's/^file:/copy:/' | nl | {
        while read -r number index; do deb_index_offers "$1" "$index" "$scratch/$number" & done
        wait
    }
}

# deb_index_offers NAME URL FILE
deb_index_offers() {
    case $2 in */cuda/repos/*) source=nvidia ;; *) source=distro ;; esac
    for suffix in .gz .xz ''; do
        timeout 15 /usr/lib/apt/apt-helper ${relay:+-c "$relay_conf"} -o Acquire::Retries=0 \
            download-file "$2$suffix" "$3$suffix" >/dev/null
        case $? in 0) ;; 124) return ;; *) continue ;; esac
        /usr/lib/apt/apt-helper cat-file "$3$suffix" | awk -v name="$1" -v source="$source" '
            $1 == "Package:" { package = $2 }
            $1 == "Version:" && package == name { sub(/^[0-9]+:/, "", $2); sub(/-.*/, "", $2); print source, $2 }'
        return
    done
}

rpm_offers() {
    release=$(sed -n 's/^VERSION_ID="\{0,1\}\([0-9]*\).*/\1/p' /etc/os-release)
    { cat /etc/yum.repos.d/*.repo /etc/zypp/repos.d/*.repo; say '['; } | awk -F' *= *' '
        /^\[/ { if (url ~ /\/cuda\/repos\// && url !~ /@/ && on) print url; url = ""; on = 1 }
        $1 == "baseurl" { url = $2 }
        $1 == "enabled" { on = $2 !~ /^(0|[Ff]|[Nn]|off)/ }' |
        sed -E "s/[\$](base)?arch/$(uname -m)/; s/[\$]releasever(_major)?/$release/" | while read -r url; do
        index=$(curl -fsSL -m 15 "$url/repodata/repomd.xml" | grep -om 1 'repodata/[^"]*primary\.xml\.gz') &&
            curl -fsSL -m 15 "$url/$index" | gunzip | sed -nE "s|.*href=\"(.*/)?$1-([0-9.]+)-.*|nvidia \2|p"
    done
}
