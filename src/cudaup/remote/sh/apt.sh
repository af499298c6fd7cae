# shellcheck shell=sh disable=SC2154
# apt keeps its lists and downloads in the work folder. So a preflight changes nothing, and what
# it fetched is there for the real run.

use_packages() {
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 APT_LISTCHANGES_FRONTEND=none
    mkdir -p "$work/lists/partial" "$work/debs/partial" "$work/preflight/etc"
    [ -e "$work/preflight/etc/apt" ] || cp -aL /etc/apt "$work/preflight/etc/"
    lock_timeout=$(apt-config dump --format %v DPkg::Lock::Timeout)
    # By source package, installing the kernel's headers would upgrade the kernel.
    cat >"$work/apt.conf" <<END
Dir::Etc "$(at /etc/apt)";
Dir::State::Lists "$work/lists";
Dir::State::status "$(dpkg_status)";
Dir::Cache "$work";
Dir::Cache::Archives "$work/debs";
Dir::Cache::pkgcache "pkgcache.bin";
Acquire::Retries "3";
Acquire::Languages "none";
APT::Get::Fix-Broken "$(dpkg --audit | grep -q . && echo true || echo false)";
APT::Get::AutomaticRemove "false";
APT::Get::Upgrade-By-Source-Package "false";
DPkg::Lock::Timeout "${lock_timeout:-600}";
DPkg::Path "$work/notes/path:$(apt-config dump --format %v DPkg::Path)";
DPkg::Use-Pty "false";
DPkg::Options { "--force-confdef"; "--force-confold"; };
$([ -z "${relay:-}" ] || cat "$relay_conf")
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
    for program in apt-get apt-cache; do
        printf '#!/bin/sh\nexec /usr/bin/%s -c %s "$@"\n' $program "$work/apt.conf" |
            write "$work/bin/$program" 755
    done
    [ -n "$in_preflight" ] && [ ! -e "$work/notes/unlocked" ] || return 0
    wait_for_cloud_init
    if apt-get check 2>&1 | grep -E '^E: .* lock'; then
        die "Another program holds the package manager's lock. Run again when it has ended."
    fi
    touch "$work/notes/unlocked"
}

# A preflight releases holds and fixes dependencies in a copy of dpkg's database.
dpkg_status() {
    if [ -e "$(at /status)" ] && [ -n "$in_preflight" ]; then at /status; else echo /var/lib/dpkg/status; fi
}

# Only in a preflight, and only when the sources have changed. Someone's dead source is no reason
# to stop: the install fails by itself if it needed that one.
refresh() {
    [ -n "$in_preflight" ] || return 0
    sources=$(cd "$(at /etc/apt)" && cat sources.list sources.list.d/* 2>/dev/null | cksum)
    [ "$sources" != "$(cat "$work/notes/sources" 2>/dev/null)" ] || return 0
    # With a delay between tries, apt 2.6 hangs if a dead source shares its host with a live one.
    unless_stalled apt-get -q update -o Acquire::Retries::Delay=false || true
    echo "$sources" >"$work/notes/sources"
}

installed() {
    listing=$(dpkg-query -Wf '${db:Status-Abbrev} ${binary:Package} ${Version}\n') &&
        echo "$listing" | awk '$1 !~ /^.[nc]/ { print $2, $3 }'
}

# in_state PATTERN: the packages whose abbreviated status matches, such as "ii" or "rc".
in_state() {
    listing=$(dpkg-query -Wf '${db:Status-Abbrev} ${binary:Package}\n') &&
        echo "$listing" | awk -v pattern="$1" '$1 ~ pattern { print $2 }' | plain_names
}

present() { in_state '^.[^n]'; }

listing() {
    apt-cache madison "$@" | awk -F' *[|] *' -v origin="${origin:-}" '
        $3 ~ / Packages$/ && (origin ? index($3, origin) : $3 !~ /\/cuda\/repos\//) {
            sub(/^ */, "", $1); print $1, $2
        }'
}

available() { for name; do [ -z "$(apt-cache madison "$name")" ] || echo "$name"; done; }

# installable BESIDE NAME...: Ubuntu's index keeps modules for drivers that it no longer has.
installable() (
    beside=$1 && shift
    for name; do
        ! apt-get install --simulate --allow-downgrades "$beside" "$name" >/dev/null 2>&1 || echo "$name"
    done
)

# new_kernels: the kernels that the simulation on standard input would add.
new_kernels() { awk '$1 == "Inst" && $2 ~ /^linux-image-(unsigned-)?[0-9]/ && $3 !~ /^\[/ { print $2 }' | xargs; }

# following_headers NAME VERSION: the package that brings each later kernel's headers, at the
# version of the kernel's own or else the newest. Debian's newest would bring its kernel too.
following_headers() {
    for spec in "$1=$2" "$1"; do
        outcome=$(apt-get install --simulate --no-install-recommends "$spec" 2>/dev/null) || continue
        [ -n "$(echo "$outcome" | new_kernels)" ] || { echo "$spec" && return; }
    done
    [ -z "$(available "$1")" ] || [ -e "$work/notes/kernel-allowed" ] || unless_preflight remark \
        "$1 would bring a new kernel, so it was left out. Install it when you upgrade the kernel." >&2
}

# Refuses to take away anything but driver packages and what cudaup added, or to bring a kernel.
spare_other_packages() {
    "$@" --simulate >"$work/simulation"
    awk '$1 == "Remv" || $1 == "Purg" { print $2 }' "$work/simulation" | while read -r name; do
        recorded "package $name" || recorded "package $name:$(dpkg --print-architecture)" || echo "$name"
    done | require_only_driver_goes
    require_no_kernel "$(new_kernels <"$work/simulation")"
}

# Ubuntu empties a retired branch's packages, and has them depend on a later branch.
require_branch() {
    later=$(sed -n 's/^Inst nvidia-kernel-common-\([0-9]*\).*/\1/p' "$work/simulation" | sort | tail -n 1)
    [ "${later:-$1}" = "$1" ] ||
        die "The distro has retired driver $1, whose packages now install $later. Set cuda_driver=$later."
}

simulate() {
    spare_other_packages "$@"
    unless_stalled "$@" --download-only -o Debug::NoLocking=true
}

run_manager() { unless_stalled "$@"; }

# dpkg refuses all work until an interrupted run's journal has been replayed.
replay_journal() { [ -z "$(ls /var/lib/dpkg/updates)" ] || dpkg --configure -a || true; }

before_transaction() {
    replay_journal
    spare_other_packages "$@"
    case " $* " in *" --reinstall "*) return 0 ;; *" install "*) ;; *) return 0 ;; esac
    # apt marks these as manually installed, which removal has to take back.
    for name in $(awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }' "$work/simulation"
        apt-mark showauto | sed 's/^/package /' | grep -xFf "$state/record" | cut -d' ' -f2); do
        case " $* " in *" $name"[\ =]*) note "wanted $name" ;; esac
    done
}

# Triggers would build the initramfs three times for one driver. A new kernel's is not put off.
defer_initramfs() {
    ! has update-initramfs || write "$work/notes/path/update-initramfs" 755 <<END
#!/bin/sh
case "\$*" in *-k*) ;; -u*) exec touch $state/initramfs-due ;; esac
exec $(command -v update-initramfs) "\$@"
END
}

settle_initramfs() {
    rm -rf "$work/notes/path"
    [ ! -e "$state/initramfs-due" ] || update-initramfs -u
    rm -f "$state/initramfs-due"
}

save_package() {
    apt-mark showauto "$1" >>"$3/automatic" &&
        (cd "$3" && unless_stalled apt-get download -o APT::Sandbox::User=root "$1=$2")
}

# repack NAME VERSION FOLDER: a package made of what dpkg knows of it, and its files as they are.
repack() (
    tree=$work/notes/repack
    rm -rf "$tree" && mkdir -p "$tree/DEBIAN"
    dpkg-query -L "$1" | grep '^/[^.]' >"$tree.list" || true
    while read -r path; do
        # /lib is a folder to a package, and a link on the disk.
        if [ -d "$path" ] && { [ ! -L "$path" ] || grep -qF "$path/" "$tree.list"; }; then mkdir -p "$tree$path"
        elif exists "$path"; then copy "$path" "$tree$path"
        fi
    done <"$tree.list"
    dpkg-query -s "$1" |
        awk '/^[^ ]/ { skip = /^(Status|Config-Version|Conffiles|Triggers-[A-Za-z]*):/ } !skip' >"$tree/DEBIAN/control"
    for part in $(dpkg-query --control-list "$1"); do
        dpkg-query --control-show "$1" "$part" | write "$tree/DEBIAN/$part" 755
    done
    dpkg-query -Wf '${Conffiles}\n' "$1" | while read -r path _; do
        [ ! -f "$tree$path" ] || echo "$path"
    done >"$tree/DEBIAN/conffiles"
    dpkg-deb -Zgzip -z1 --build "$tree" "$3/${1%:*}_${2#*:}_repacked-${1#*:}.deb"
)

# unpack_again NAME VERSION FOLDER. The transaction that follows configures it.
unpack_again() {
    replay_journal
    held=$(held_packages | only "$1")
    find "$3" -maxdepth 1 -name "$1_*${2#*:}_*.deb" -exec dpkg --unpack --force-confold --force-confmiss {} +
    [ -z "$held" ] || apt-mark hold "$1"
}

reinstall() {
    dpkg --install --force-confold --force-confmiss --force-depends --auto-deconfigure "$1"/*.deb
    xargs -r apt-mark auto <"$1/automatic"
}

# Ubuntu's signed modules are for certain kernels only. These are the packages that follow the newest.
save_kernel_packages() {
    grep -q '^linux-modules-nvidia' "$1/packages" && mkdir -p "$1/kernel" || return 0
    flavours=$(installed | sed -n 's/^linux-image-\([a-z][^ ]*\) .*/\1/p' | grep -v ^unsigned | paste -sd'|')
    installed | grep -E "^linux-(image-|headers-)?($flavours) " | while read -r name version; do
        repack "$name" "$version" "$1/kernel" </dev/null
    done
}

# take_back_kernel RELEASE FOLDER: one that came with a change of driver, which is being undone.
# shellcheck disable=SC2046
take_back_kernel() {
    [ -d "$2/kernel" ] && dpkg --install --force-depends "$2"/kernel/*.deb &&
        dpkg --purge $(present | grep -E "^linux-.*-${1%%-[a-z]*}(-|\$)")
}

unlock() { :; } # Each part has a pin file, which the plan restores.
held_packages() { in_state '^h'; }

# release_holds META-PACKAGE...: of the driver and these. To a preflight, these are then gone.
release_holds() {
    held=$(held_driver_and_meta_packages)
    if [ -z "$in_preflight" ]; then echo "$held" | xargs -r apt-mark unhold; return; fi
    awk -v RS= -v ORS='\n\n' -v gone=" $* " -v held=" $(echo "$held" | sed 's/:.*//' | xargs) " '
        index(held, " " $2 " ") { sub(/\nStatus: hold/, "\nStatus: install") }
        !index(gone, " " $2 " ")' "$(dpkg_status)" | write "$(at /status)"
    use_packages
}

# While any dependency is unmet, apt installs only the very packages that it is given. So those
# are fixed first, by a transaction that names none.
fix_dependencies() {
    unless_preflight replay_journal
    ! apt-get check --simulate -o APT::Get::Fix-Broken=false >/dev/null 2>&1 || return 0
    transaction apt-get install -y --no-install-recommends --allow-downgrades --fix-broken
    [ -n "$in_preflight" ] || return 0
    changed=$(awk '$1 == "Inst" || $1 == "Remv" { print $2 }' "$work/simulation" | xargs)
    {
        awk -v RS= -v ORS='\n\n' -v changed=" $changed " '
            { name = $2; if (/\nArchitecture: i386/) name = name ":i386" }
            !index(changed, " " name " ") { sub(/ (ok|reinstreq) (unpacked|half-[a-z]*)\n/, " ok installed\n"); print }
        ' "$(dpkg_status)"
        sed -nE 's/^Inst ([^ ]+) (\[[^]]*\] )?\(([^ ]+) .*/\1=\3/p' "$work/simulation" |
            xargs -r apt-cache show | sed 's/^Package: .*/&\nStatus: install ok installed/'
    } | write "$(at /status)"
    use_packages
}

# keep_dependencies NAME...: else the next autoremove would take the toolkit.
keep_dependencies() {
    apt-cache depends --installed --important "$@" | awk '$1 ~ /Depends:$/ && $2 !~ /^</ { print $2 }' |
        but_the_driver | except "$(printf '%s\n' "$@")" | xargs -r apt-mark manual
}

# A package that is about to come back keeps the settings that someone made in it.
force_out() {
    dpkg --remove --force-depends --force-remove-reinstreq "$@"
    for name; do grep -qs "^$name " "${saved:-$undo}/packages" || dpkg --purge --force-depends "$name"; done
}

uninstall() { transaction apt-get remove -y "$@"; }
remove_packages() { uninstall "$@"; }

# apt does nothing while a package is half unpacked and no source has it.
# shellcheck disable=SC2086
recover_database() {
    replay_journal
    broken=$(in_state '^.H|^..R' | only "$(added)")
    [ -z "$broken" ] || dpkg --remove --force-depends --force-remove-reinstreq $broken
}

dependencies() {
    [ $# -gt 0 ] || return 0
    listing=$(apt-cache depends --recurse --installed --important "$@") &&
        echo "$listing" | sed '/^[ <]/d' | plain_names
}

# apt's autoremove decides, on marks of its own in which all other packages count as asked for.
# shellcheck disable=SC2086
unneeded() {
    removable=$(in_state '^.[^nc]' | only "$(cat "$1")")
    recorded_names wanted | only "$removable" | xargs -r apt-mark auto >&2
    automatic=$(apt-mark showauto)
    marks="-o Dir::State::extended_states=$work/notes/marks"
    : >"$work/notes/marks"
    echo "$automatic" | plain_names | only "$removable" | xargs -r apt-mark $marks auto >/dev/null
    apt-get autoremove --simulate --fix-broken $marks -o APT::Protect-Kernels=false \
        -o APT::AutoRemove::RecommendsImportant=false -o APT::AutoRemove::SuggestsImportant=false \
        >"$work/simulation"
    going=$(awk '$1 == "Remv" { print $2 }' "$work/simulation")
    others=$(echo "$going" | except "$removable" | xargs)
    [ -z "$others" ] ||
        die "apt would remove $others too, whose dependencies are broken. Fix that, then run again."
    # Those that a change of driver removed still have their configuration.
    printf '%s\n' $going "$(in_state '^.c' | only "$(cat "$1")")" | sed '/^$/d'
}

# apt drops their marks before it starts, so after an interruption they would seem asked for.
purge() {
    { cat "$state/record"; printf 'wanted %s\n' "$@"; } | awk '!seen[$0]++' | write "$state/record"
    transaction apt-get purge -y --fix-broken "$@"
}

# reuse_repository URL: succeeds if an entry is there and apt accepts it; else switches off those
# that are. A second entry with another Signed-By would stop apt altogether.
# It is called as a condition, where `set -e` does not hold.
reuse_repository() {
    verdict=$work/notes/reuse-$(checksum "$1")
    entries=$(run_python apt_sources naming "$1" "$(at /etc/apt)") || exit
    theirs=$(echo "$entries" | grep -v '/cudaup-') && [ -n "$theirs" ] || return 1
    if [ -n "$in_preflight" ]; then
        refresh
        ! apt-cache policy | grep -qF "://${1#*://}" || touch "$verdict" || exit
    fi
    [ ! -e "$verdict" ] || return 0
    for file in $theirs; do
        edit "/etc/apt/$file" run_python apt_sources disable "$1" "$file" || exit
    done
    return 1
}

# enable_components CODENAME COMPONENT...: copies Debian's own entries for the components that
# are missing, so that the mirror and Signed-By stay the host's.
enable_components() {
    refresh
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(RELEASE) $(CODENAME) $(COMPONENT) $(SOURCESENTRY)' \
        'Identifier: Packages' 'Origin: Debian' | sort -u |
        grep -E "^[^ ]+ $1(-updates|-security)? " >"$work/targets" ||
        die "None of Debian's own package sources answered. Fix 'apt-get update', then run again."
    for suffix in .list .sources; do
        entries=$(run_python apt_sources components $suffix "$@" <"$work/targets")
        case $entries in '') continue ;; *://*@*) mode=600 ;; *) mode=644 ;; esac
        printf '%s\n' "$entries" | put "/etc/apt/sources.list.d/cudaup-debian$suffix" $mode
    done
    refresh
}
