# shellcheck shell=sh disable=SC2154
# What the package managers share. Each manager's own file gives:
#   installed            "NAME VERSION" for every package
#   versions NAME        the upstream versions on offer, from $origin if that is set
#   simulate COMMAND     proves that an install would work
#   before_transaction COMMAND, run_manager COMMAND
# for a change of driver:
#   save, repack and unpack_again, each NAME VERSION FOLDER; reinstall FOLDER
#   force_out, uninstall, remove_packages, release_holds and keep_dependencies, each NAME...
#   held_packages, save_kernel_packages FOLDER, take_back_kernel RELEASE FOLDER
# and for removal, with names that have no native architecture on them:
#   recover_database     after an interrupted transaction
#   present              every package of which anything is left
#   dependencies NAME... all that these need, at any depth
#   unneeded FILE        those of its packages that can go
#   purge NAME...
#   unlock NAME...       drops their version locks
stall_seconds=300

# transaction COMMAND...: runs a package manager, and records the packages that it adds.
transaction() {
    if [ -n "$in_preflight" ]; then
        simulate "$@"
        tr -s ' ' '\n' <"$work/simulation" >>"$work/notes/simulated"
        return
    fi
    before_transaction "$@"
    cat "$work/notes/simulated" 2>/dev/null | write "$state/packages-expected"
    # Through a file, since a pipe would hide a failure, and then every package would seem new.
    installed >"$work/notes/installed-before"
    cut -d' ' -f1 "$work/notes/installed-before" | write "$state/packages-before"
    (
        trap 'installed >"$work/notes/installed" && record_new <"$work/notes/installed" || exit' EXIT
        run_manager "$@"
    )
}

record_new() {
    awk 'FILENAME != "-" { seen[$0]; next }
        !($1 in seen) && !(("package " $1) in seen) { seen[$1]; print "package " $1 }' \
        "$state/packages-before" "$state/record" - | cat "$state/record" - | write "$state/record" &&
        rm "$state/packages-before" "$state/packages-expected"
}

# Someone else may have installed packages since.
record_interrupted_transaction() {
    installed >"$work/notes/installed" &&
        awk -F'[: ]' 'FILENAME != "-" { expected[$0]; next } $1 in expected' \
            "$state/packages-expected" - <"$work/notes/installed" | record_new
}

# unless_stalled PROGRAM ARGUMENT...: for whatever can wait on a source. A download may take any
# time, so the limit is on standing still. Downloads and output all go to the work folder.
unless_stalled() {
    require_no_stall
    (
        pid=$(exec sh -c 'echo $PPID')
        (
            exec </dev/null >/dev/null 2>&1 9<&-
            stop_when_stalled "$pid" "$1" &
        )
        exec "$@"
    ) && return
    set -- $?
    require_no_stall
    return "$1"
}

require_no_stall() {
    [ ! -e "$work/notes/stalled" ] || die "$(cat "$work/notes/stalled")"
}

# stop_when_stalled PID PROGRAM
stop_when_stalled() {
    limit=${CUDAUP_STALL_SECONDS:-$stall_seconds} idle=0 size=
    while sleep 2 && kill -0 "$1"; do
        earlier=$size size=$(du -sb "$work" | cut -f1) idle=$((idle + 2))
        [ "$size" = "$earlier" ] || idle=0
        [ $idle -ge "$limit" ] && ! changing_packages || continue
        echo "${2##*/} made no progress for $limit s, and was stopped. Fix or disable the package" \
            "source that does not answer, then run again." >"$work/notes/stalled"
        kill "$1" && sleep 5 && kill -9 "$1"
        return
    done
}

# Once dpkg or rpm has begun, it must end by itself: a module can build for long without a word.
changing_packages() {
    grep -qsx dpkg /proc/[0-9]*/comm ||
        find /proc/[0-9]*/fd -lname '*/.rpm.lock' | grep -q . ||
        { [ -e "$state/packages-before" ] && [ -e "$work/notes/installed-before" ] &&
            [ "$(installed)" != "$(cat "$work/notes/installed-before")" ]; }
}

plain_names() { sed -E 's/:(amd64|arm64)( |$)/\2/'; }
recorded_names() { sed -n "s/^$1 //p" "$state/record" | plain_names; }
only() { grep -xF -- "$1" || true; }
except() { grep -vxF -- "$1" || true; }

# The packages that cudaup installed. Kernels always stay.
added() {
    recorded_names package |
        sed -E '/^linux-image-|^kernel(-64k|-rt|-uek)?(-core|-modules.*|-default)?$/d'
}

# remove_added [NAME...]: what cudaup added, or only those named and what came with them. What
# someone has since asked for, or come to depend on, stays.
# shellcheck disable=SC2046,SC2086
remove_added() {
    recover_database
    before=$(present)
    # Kept for a run that resumes this one: by then the names may be gone, with their dependencies
    # still there.
    candidates=$work/removing-$(echo "$*" | cksum | cut -d' ' -f1)
    if [ $# = 0 ]; then
        added | write "$candidates"
    elif [ ! -e "$candidates" ]; then
        named=$(added | only "$(printf '%s\n' "$@" | plain_names)")
        needed=$(dependencies $(echo "$named" | only "$before"))
        needed=$(echo "$needed" | except "$(recorded_names wanted)" | but_the_driver)
        added | only "$(printf '%s\n' $named $needed)" | write "$candidates"
    fi
    unneeded "$candidates" >"$work/notes/unneeded"
    gone=$(cat "$work/notes/unneeded")
    [ -z "$gone" ] || purge $gone
    after=$(present)
    left=$(echo "$after" | only "$gone" | xargs)
    [ -z "$left" ] || die "The package manager did not remove $left. Run again to resume."
    [ $# = 0 ] || unlock $(except "$after" <"$candidates")
    # shellcheck disable=SC2016
    except "$after" <"$candidates" | awk 'FILENAME == "-" { gone[$0]; next }
        { name = $2; sub(/:(amd64|arm64)$/, "", name) }
        !($1 ~ /^(package|wanted)$/ && name in gone)' - "$state/record" >"$work/notes/record"
    write "$state/record" <"$work/notes/record"
    rm "$candidates"
}

# newest VERSION NAME...: the newest release of this branch or version that all of them have.
newest() (
    wanted=$1 && shift
    for name; do versions "$name" | sort -u; done | sort -V | uniq -c |
        awk -v all=$# -v wanted="$wanted." '$1 == all && index($2 ".", wanted) == 1 { print $2 }' |
        tail -n 1 | grep . && exit
    differs_from_catalog
    not_offered "$wanted" "$@"
)

# not_offered VERSION NAME...
not_offered() {
    wanted=$1 && shift
    fail "The repository does not offer version $wanted of: $*. It has $(versions "$1" |
        sort -uVr | head -n 8 | xargs | sed 's/^$/none, or did not answer/')."
}

# offered VERSION NAME...: those that exist at this version.
offered() (
    version=$1 && shift
    for name; do ! versions "$name" | grep -qxF "$version" || echo "$name"; done
)

# unavailable SPEC...
unavailable() { for spec; do [ -n "$(available "$spec")" ] || echo "$spec"; done; }

# require_hashes NAME=SHA256...: of the packages that the preflight has downloaded. A previous
# driver's are there too, for the way back.
require_hashes() {
    find "$work" -path "$work/notes" -prune -o \( -name '*.deb' -o -name '*.rpm' \) -print |
        while read -r file; do
            base=${file##*/}
            case $base in *.deb) name=${base%%_*} ;; *) name=${base%-*-*} ;; esac
            for pin; do
                [ "${pin%=*}" != "$name" ] || [ -e "$work/notes/driver/$base" ] ||
                    echo "${pin##*=}  $file" | sha256sum -c --status ||
                    die "$base does not have the hash in the lock file, so it was not installed."
            done
        done
}

# get_key URL FINGERPRINT...: sets $key.asc and $key.gpg, holding no key but those named.
get_key() {
    key=$work/notes/$2
    [ ! -e "$key.gpg" ] || return 0
    fetch "$1" "$key.asc"
    found=$(shift && run_python openpgp "$key" "$@")
    [ -e "$key.gpg" ] || die "The signing key at $1 has the wrong fingerprint: $found, not $2."
}

# First boot runs the package manager too. Waiting for it from inside it would never end.
wait_for_cloud_init() {
    if [ -d /run/cloud-init ] && ! grep -qsE 'cloud-(final|init-main)' /proc/self/cgroup; then
        timeout 900 cloud-init status --wait || true
    fi
}

# NVIDIA's packages point /usr/local/cuda at the newest toolkit, which would change old builds.
keeping_default_cuda() {
    before=$(readlink -e /usr/local/cuda || true) link=$(readlink /usr/local/cuda || true)
    case $link in
        '') "$@" ;;
        /etc/alternatives/*)
            "$@"
            [ -z "$before" ] || [ "$(readlink -e /usr/local/cuda)" = "$before" ] ||
                update-alternatives --set cuda "$before"
            ;;
        *) track /usr/local/cuda; "$@"; unless_preflight ln -sfT "$link" /usr/local/cuda ;;
    esac
}
