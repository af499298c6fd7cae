# shellcheck shell=sh disable=SC2154
# apt keeps its lists and downloads in the work folder. So a preflight changes nothing, and what
# it fetched serves the real run.

use_packages() {
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 APT_LISTCHANGES_FRONTEND=none
    mkdir -p "$work/lists/partial" "$work/debs/partial" "$work/preflight/etc"
    [ -e "$work/preflight/etc/apt" ] || cp -aL /etc/apt "$work/preflight/etc/"
    patience=$(apt-config dump --format %v DPkg::Lock::Timeout)
    # By source package, installing the kernel's headers would upgrade the kernel.
    cat >"$work/apt.conf" <<END
Dir::Etc "$(at /etc/apt)";
Dir::State::Lists "$work/lists";
Dir::Cache "$work";
Dir::Cache::Archives "$work/debs";
Dir::Cache::pkgcache "pkgcache.bin";
Acquire::Retries "3";
Acquire::Languages "none";
APT::Get::Fix-Broken "$(dpkg --audit | grep -q . && echo true || echo false)";
APT::Get::AutomaticRemove "false";
APT::Get::Upgrade-By-Source-Package "false";
DPkg::Lock::Timeout "${patience:-600}";
DPkg::Path "$work/notes/path:$(apt-config dump --format %v DPkg::Path)";
DPkg::Use-Pty "false";
DPkg::Options { "--force-confdef"; "--force-confold"; };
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

# Only in a preflight, and only when the sources have changed. Someone's dead source is no reason
# to stop: the install fails by itself if it needed that one.
refresh() {
    [ -n "$in_preflight" ] || return 0
    sources=$(cd "$(at /etc/apt)" && cat sources.list sources.list.d/* 2>/dev/null | cksum)
    [ "$sources" != "$(cat "$work/notes/sources" 2>/dev/null)" ] || return 0
    apt-get -q update || true
    echo "$sources" >"$work/notes/sources"
}

installed() {
    dpkg-query -Wf '${db:Status-Abbrev} ${binary:Package} ${Version}\n' |
        awk '$1 !~ /^.[nc]/ { print $2, $3 }'
}

versions() {
    apt-cache madison "$1" | awk -F' *[|] *' -v origin="${origin:-}" '
        $3 ~ / Packages$/ && (origin ? index($3, origin) : $3 !~ /\/cuda\/repos\//) {
            sub(/^[0-9]+:/, "", $2); sub(/-.*/, "", $2); print $2
        }'
}

available() { for name; do [ -z "$(apt-cache madison "$name")" ] || echo "$name"; done; }

# Refuses to take away anything but driver packages and what cudaup added.
spare_other_packages() {
    "$@" --simulate >"$work/simulation"
    others=$(awk '$1 == "Remv" || $1 == "Purg" { print $2 }' "$work/simulation" |
        but_the_driver | while read -r name; do
            recorded "package $name" || recorded "package $name:$(dpkg --print-architecture)" ||
                echo "$name"
        done | xargs)
    [ -z "$others" ] || die "That would remove $others, which cudaup did not install."
}

# Ubuntu empties a retired branch's packages, and has them depend on a later branch.
require_branch() {
    later=$(sed -n 's/^Inst nvidia-kernel-common-\([0-9]*\).*/\1/p' "$work/simulation" | sort | tail -n 1)
    [ "${later:-$1}" = "$1" ] ||
        die "The distro has retired driver $1, whose packages now install $later. Set cuda_driver=$later."
}

simulate() {
    spare_other_packages "$@"
    "$@" --download-only -o Debug::NoLocking=true
}

before_transaction() {
    [ -z "$(ls /var/lib/dpkg/updates)" ] || dpkg --configure -a || true
    spare_other_packages "$@"
    [ "$2" = install ] || return 0
    # apt marks these as the user's own wanted, which removal has to take back.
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

save() {
    apt-mark showauto "$1" >>"$3/automatic"
    (cd "$3" && apt-get download -o APT::Sandbox::User=root "$1=$2")
}

reinstall() {
    dpkg --install --force-confold --force-confmiss --auto-deconfigure "$1"/*.deb
    xargs -r apt-mark auto <"$1/automatic"
}

# A package that is about to come back keeps the settings that someone made in it.
force_out() {
    dpkg --remove --force-depends --force-remove-reinstreq "$@"
    for name; do grep -q "^$name " "$saved/packages" || dpkg --purge --force-depends "$name"; done
}

uninstall() { transaction apt-get remove -y "$@"; }

# What cudaup added, less what someone has since asked for or come to depend on. Kernels stay.
remove_added() {
    for name in $(sed -n 's/^wanted //p' "$state/record"); do apt-mark auto "$name" || true; done
    sed -n 's/^package \([^:]*\).*/\1/p' "$state/record" | grep -v '^linux-image-' >"$work/added"
    for recommends in false true; do
        gone=$(apt-get autoremove --simulate -o APT::AutoRemove::RecommendsImportant=$recommends \
            -o APT::AutoRemove::SuggestsImportant=false -o APT::Protect-Kernels=false |
            awk '$1 == "Remv" { print $2 }' | grep -xFf "$work/added" || true)
        # shellcheck disable=SC2086
        if (spare_other_packages apt-get purge $gone) 2>/dev/null; then break; fi
    done
    # Those that a change of driver removed still have their configuration.
    gone="$gone $(dpkg-query -Wf '${db:Status-Status} ${Package}\n' |
        sed -n 's/^config-files //p' | grep -xFf "$work/added" || true)"
    # shellcheck disable=SC2086
    transaction apt-get purge -y $gone
}

# The source files that name URL, whichever its scheme.
entries_for() {
    (cd "$(at /etc/apt)" && grep -lsE "^[^#]*://${1#*://}/?([[:space:]]|\$)" sources.list \
        sources.list.d/*.list sources.list.d/*.sources || true) | sed 's|^|/etc/apt/|'
}

# reuse_repository URL: succeeds if an entry is there and apt accepts it; else switches off those
# that are. A second entry with another Signed-By would stop apt altogether.
reuse_repository() {
    verdict=$work/notes/reuse-$(echo "$1" | cksum | cut -d' ' -f1)
    theirs=$(entries_for "$1" | grep -v '/cudaup-' || true)
    [ -n "$theirs" ] || return 1
    if [ -n "$in_preflight" ]; then
        refresh
        ! apt-cache policy | grep -qF "://${1#*://}" || touch "$verdict"
    fi
    [ ! -e "$verdict" ] || return 0
    for file in $theirs; do
        # shellcheck disable=SC2016
        case $file in
            *.list) edit "$file" sed "\\|^[^#]*://${1#*://}|s/^/# Replaced by cudaup: /" ;;
            *) edit "$file" awk -v RS= -v ORS='\n\n' -v url="${1#*://}" \
                'index($0, url) { gsub(/\n/, "\n# "); $0 = "# Replaced by cudaup:\n# " $0 } 1' ;;
        esac
    done
    return 1
}

# enable_components CODENAME COMPONENT...: copies Debian's own entries for the components that
# are missing, so that the mirror and Signed-By stay the host's.
enable_components() {
    codename=$1 && shift
    refresh
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(RELEASE) $(CODENAME) $(COMPONENT) $(SOURCESENTRY)' \
        'Identifier: Packages' 'Origin: Debian' |
        grep -E "^[^ ]+ $codename(-updates|-security)? " | sort -u >"$work/targets" ||
        die "None of Debian's own package sources answered. Fix 'apt-get update', then run again."
    # The real run has the preflight's lists, but its own sources.
    grep -v '/cudaup-' "$work/targets" >"$work/theirs"
    missing=$(for component; do
        grep -q " $codename $component " "$work/theirs" || echo "$component"
    done | xargs)
    [ -n "$missing" ] || return 0
    # An entry can hold a password.
    (umask 077 && : >"$work/entries")
    for format in list sources; do
        awk -v format=".$format:" '$3 == "main" && index($4, format) { print $1, $4 }' \
            "$work/theirs" | while read -r suite entry; do
            copy_entry "${entry%:*}" "${entry##*:}" "$suite" "$missing"
        done >"$work/entries"
        mode=644 && ! grep -q '://[^/]*@' "$work/entries" || mode=600
        [ ! -s "$work/entries" ] ||
            put "/etc/apt/sources.list.d/cudaup-debian.$format" $mode <"$work/entries"
    done
    refresh
}

# copy_entry FILE NUMBER SUITE COMPONENTS: apt numbers the lines of a .list, else the stanzas.
copy_entry() {
    case $1 in
        *.list) sed -n "$2s|\\([[:space:]]$3\\)[[:space:]].*|\\1 $4|p" "$1" ;;
        *) grep -v '^#' "$1" | awk -v RS= -v number="$2" 'NR == number' |
            grep -viE '^(Types|Suites|Components):'
            printf 'Types: deb\nSuites: %s\nComponents: %s\n\n' "$3" "$4" ;;
    esac
}
