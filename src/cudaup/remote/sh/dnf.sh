# shellcheck shell=sh disable=SC2154
# dnf 4 and 5. The cache is in the work folder, so the real run reuses the preflight's.
repos=/etc/yum.repos.d

use_packages() { copy_repos_for_preflight; }

# Someone's dead repository is no reason to stop: the install fails by itself if it needed that one.
# Checking a signature would import its key, so a preflight leaves that to `simulate`.
dnf() {
    unless_stalled dnf --assumeyes --setopt=cachedir="$work/rpms" --setopt=keepcache=1 \
        --setopt=install_weak_deps=False --setopt='*.skip_if_unavailable=1' \
        ${relay:+--setopt=proxy= --setopt='*.proxy=' --setopt='*.countme=0' --setopt="*.sslcacert=$relay_pem"} \
        ${past_excludes:+--setopt=disable_excludes=main} \
        ${in_preflight:+--setopt='*.gpgcheck=0' --setopt=reposdir="$(at $repos)"} "$@"
}

# Past locks and streams. dnf 5 counts its locks among the excludes, and dnf 4 ignores the star.
unlocked() { dnf --disableplugin=versionlock --setopt="disable_excludes=${past_excludes:+main,}*" "$@"; }
unfiltered() { unlocked --setopt='disable_excludes=all,*' --setopt='*.module_hotfixes=1' "$@"; }

list_offers() { unfiltered --quiet ${1:+--repo="$1"} repoquery --qf '%{name} %{evr}\n'; }

download_rpm() {
    unfiltered --setopt=destdir="$3" "${2:+re}install" --downloadonly "$1${2:+-$2}"
}

# The previous driver is still there in a preflight, with its stream and its locks.
try_install() {
    shift
    [ -s "$work/preflight/locks" ] || { dnf "$@" --downloadonly; return; }
    id=$(entry_for "${origin:-}" | cut -d' ' -f1)
    unlocked ${id:+--setopt="$id.module_hotfixes=1"} "$@" --downloadonly --allowerasing
}

removed_packages() {
    awk '/^[^ ]|^$/ { on = /^Removing dependent packages/ } on && /^ [^ ]/ { print $1 }'
}

release_holds() { :; } # `lock` takes their place.
keep_dependencies() {
    names=$(rpm -q --requires "$@" | providers | but_the_driver | except "$(printf '%s\n' "$@")" | sort -u)
    # shellcheck disable=SC2086 # dnf 5 has renamed the command.
    [ -z "$names" ] || dnf mark install $names || dnf mark user $names
}

enable_stream() {
    dnf --quiet module info "nvidia-driver:$1" >/dev/null ||
        fail "NVIDIA's repository has no module stream nvidia-driver:$1."
    track /etc/dnf/modules.d/nvidia-driver.module
    unless_preflight dnf module reset nvidia-driver
    unless_preflight dnf module enable "nvidia-driver:$1"
}

unlock() {
    for locks in /etc/dnf/plugins/versionlock.list /etc/dnf/versionlock.toml; do
        names_any $locks "$@" || continue
        track_shared $locks
        dnf versionlock delete "$@"
    done
}

# lock GLOB NAME...: each to its build that matches, in place of any earlier lock on it.
lock() {
    chosen=$(builds "$@" | sed 's/ [0-9]*:/ /') && shift
    if [ -n "$in_preflight" ]; then echo "$chosen" >>"$work/preflight/locks"; return; fi
    track_shared /etc/dnf/plugins/versionlock.list
    track_shared /etc/dnf/versionlock.toml
    dnf versionlock delete "$@"
    # shellcheck disable=SC2046
    dnf --setopt='*.module_hotfixes=1' versionlock add $(echo "$chosen" | tr ' ' -)
}
