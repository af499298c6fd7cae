# shellcheck shell=sh disable=SC2154
# CentOS 7. Its mirrors are gone, so for cudaup's own commands the vault stands in for them.
repos=/etc/yum.repos.d locks=/etc/yum/pluginconf.d/versionlock.list

use_packages() {
    copy_repos_for_preflight
    mkdir -p "$work/vault"
    dead=$(cat "$repos"/*.repo | awk -F'[][]' '/^\[/ { id = $2 }
        /^(mirrorlist|baseurl) *=.*\/\/mirror(list)?\.centos\.org/ { printf "%s,", id }')
    for part in ${dead:+os updates extras}; do
        printf '%s\n' "[vault-$part]" "name=CentOS 7 vault: $part" \
            "baseurl=https://vault.centos.org/7.9.2009/$part/x86_64/" \
            gpgcheck=1 gpgkey=file:///etc/pki/rpm-gpg/RPM-GPG-KEY-CentOS-7
    done >"$work/vault/vault.repo"
}

yum() {
    unless_stalled yum --assumeyes --setopt=cachedir="$work/rpms" --setopt=keepcache=1 \
        --setopt=skip_missing_names_on_install=0 --setopt='*.skip_if_unavailable=1' \
        ${relay:+--setopt="*.sslcacert=$relay_pem"} \
        --setopt=reposdir="$(at $repos),$work/vault" ${dead:+--disablerepo="${dead%,}"} "$@"
}

unfiltered() { yum --disableplugin=versionlock --disableexcludes=all "$@"; }

# yum wraps long lines, so the three columns are read as one stream of words.
list_offers() {
    unfiltered --quiet ${1:+--disablerepo='*' --enablerepo="$1"} --showduplicates list available |
        awk 'on { for (i = 1; i <= NF; i++) word[n++] = $i } /^Available Packages/ { on = 1 }
            END { for (i = 0; i < n; i += 3) { sub(/\.[^.]*$/, "", word[i]); print word[i], word[i + 1] } }'
}

download_rpm() { unfiltered "${2:+re}install" --downloadonly --downloaddir="$3" "$1${2:+-$2}"; }

# It ends before it checks a signature, and so imports no key.
try_install() {
    [ ! -s "$work/preflight/locks" ] || set -- "$@" --disableplugin=versionlock
    "$@" --downloadonly
}

removed_packages() { :; } # yum never removes a package to install another.

release_holds() { :; } # `lock` takes their place.
keep_dependencies() { :; } # yum removes none by itself.

# lock GLOB NAME...: `yum versionlock add` would not see past the earlier locks that this replaces.
lock() {
    chosen=$(builds "$@") && shift
    if [ -n "$in_preflight" ]; then
        echo "$chosen" | sed 's/ [0-9]*:/ /' >>"$work/preflight/locks"
        return
    fi
    lines=$(echo "$chosen" | sed '/:/! s/ / 0:/; s/\(.*\) \(.*:\)\(.*\)/\2\1-\3.*/' | tr '\n' ' ')
    replace_locks "${lines% }" "$@"
}

unlock() { ! names_any $locks "$@" || replace_locks '' "$@"; }

# replace_locks LINES NAME...
replace_locks() {
    lines=$1 && shift
    # shellcheck disable=SC2016
    edit $locks awk -v names=" $* " -v lines="$lines" '
        { name = $0; sub(/^[0-9]+:/, "", name); sub(/-[^-]*-[^-]*$/, "", name) }
        !index(names, " " name " ")
        END { gsub(/ /, "\n", lines); print lines }'
}
