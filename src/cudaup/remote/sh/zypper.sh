# shellcheck shell=sh disable=SC2154,SC2034
repos=/etc/zypp/repos.d
stall_seconds=660 # It waits for its lock in silence.

use_packages() {
    export ZYPP_LOCK_TIMEOUT="${ZYPP_LOCK_TIMEOUT:-600}"
    copy_repos_for_preflight
    [ -n "$in_preflight" ] || return 0
    export ZYPP_CONF="$work/preflight/zypp.conf"
    [ ! -e "$ZYPP_CONF" ] || return 0
    [ ! -e /etc/zypp/locks ] || cp -L /etc/zypp/locks "$(at /etc/zypp/locks)"
    { cat /usr/etc/zypp/zypp.conf /etc/zypp/zypp.conf 2>/dev/null || true
      printf '\n[main]\nlocksfile.path = %s\n' "$(at /etc/zypp/locks)"; } >"$ZYPP_CONF"
}

# Checking a signature would import its key, so a preflight leaves that to `simulate`, and keeps
# its unchecked indexes apart. Exit statuses 100 to 103 are notices, and 106 is a dead repository.
zypper() {
    unless_stalled zypper --non-interactive --pkg-cache-dir "$work/rpms" \
        ${in_preflight:+--no-gpg-checks --reposd-dir="$(at $repos)"} \
        ${in_preflight:+--raw-cache-dir="$(at /raw)" --solv-cache-dir="$(at /solv)"} "$@" ||
        case $? in 10[0-3] | 106) ;; *) return 1 ;; esac
}

list_offers() {
    zypper --xmlout search --details --type package ${1:+--repo="$1"} | grep -vF '"(System Packages)"' |
        sed -n 's/.*<solvable .* name="\([^"]*\)".* edition="\([^"]*\)".*/\1 \2/p'
}

download_rpm() {
    zypper download "$1=${2%.*}" && mkdir -p "$3" &&
        find "$work/rpms" -name "$1-$2.rpm" -exec cp -t "$3" {} +
}

# check_index URL: after get_key. The real run's zypper would refuse what fails here.
check_index() {
    index=$key.xml
    [ ! -e "$index.asc" ] || return 0
    fetch "$1/repodata/repomd.xml" "$index"
    fetch "$1/repodata/repomd.xml.asc" "$index.asc"
    gpgv --homedir "$work/notes" --keyring "$key.gpg" "$index.asc" "$index" ||
        die "The index of $1 is not signed by its repository's key."
}

# The previous driver is still there in a preflight. To zypper the bare name of an installed package
# means its newest version, locked or not.
try_install() {
    shift 2
    for word; do
        [ -z "$(offered "${version:-none}" "$word")" ] || word=$word=$version
        set -- "$@" "$word"
        shift
    done
    zypper install --download-only --force-resolution "$@"
}

removed_packages() { awk '/^$/ { on = 0 } on; /packages? (is|are) going to be REMOVED/ { on = 1 }' | xargs -rn 1; }

# build_of GLOB NAME: as a spec. zypper takes no pattern for a version.
build_of() { builds "$@" | tr ' ' = | grep . || echo "$2=${1%%[*-]*}"; }

# refuse NAME CONDITION: no version that meets the condition can be installed, though one that is
# there can go. It takes the place of an earlier lock on that name.
refuse() {
    track_shared /etc/zypp/locks
    touch "$(at /etc/zypp/locks)"
    # shellcheck disable=SC2016
    edit /etc/zypp/locks awk -v RS= -v ORS='\n\n' -v name="solvable_name: $1" -v version="$2" '
        !index($0 "\n", name "\n")
        END {
            printf "type: package\nmatch_type: glob\ncase_sensitive: on\n"
            print "install_status: not-installed\n" name "\nversion: " version
        }'
}

# keep_locks CONDITION [AWK-OPTION...]: only those whose `name` meets the condition.
keep_locks() {
    condition=$1 && shift
    # shellcheck disable=SC2016
    edit /etc/zypp/locks awk -v RS= -v ORS='\n\n' "$@" '
        { name = $0; sub(/.*solvable_name: /, "", name); sub(/\n.*/, "", name) } '"$condition"
}

release_holds() {
    [ ! -e "$(at /etc/zypp/locks)" ] ||
        keep_locks 'name !~ names || name ~ but' -v names="$DRIVER_NAMES" -v but="$NOT_DRIVER"
}

unlock() { ! names_any /etc/zypp/locks "$@" || keep_locks '!index(names, " " name " ")' -v names=" $* "; }

keep_dependencies() { :; } # zypper removes none by itself.

lock() { builds "$@" | while read -r name build; do refuse "$name" "!= $build"; done; }
