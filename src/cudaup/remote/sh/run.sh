# shellcheck shell=sh disable=SC2154,SC2034
# Runs a plan on its host: take the lock, pass the preflight, then take one step at a time.
# The caller sets $prefix, $system_wide, $kernels, $run, $this_change and $last_change.
# Only events go to stdout; runner/events.py reads them.
export LC_ALL=C PATH="$prefix/.cudaup/work/bin:$PATH:/usr/sbin:/sbin"
state=$prefix/.cudaup work=$prefix/.cudaup/work log=$prefix/.cudaup/work/log in_preflight=
cache=$prefix/.cudaup/cache group=
umask 022
cd / || exit

# In a step: `die` states a cause, `fail` a symptom whose cause the output before it may show,
# and `remark` something that the user should know though all went well.
fail() { printf '%s\n' "$*" >&2; exit 1; }
die() { fail "cudaup: $*"; }
remark() { printf 'cudaup-note: %s\n' "$*"; }
has() { command -v "$1" >/dev/null; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
printable() { tr '\r' '\n' | tr -cd '\n -~' | grep '[[:alnum:]]'; }
without_logins() { sed 's|://[^/@ ]*@|://***@|g'; }
unless_preflight() { [ -n "$in_preflight" ] || "$@"; }

event() { printf '::cudaup %s\n' "$*"; }
refuse_run() { event cause "$*"; exit 1; }

# run_python MODULE ARGUMENT...: one of the helpers in remote/py.
run_python() (
    module=$work/py/$1.py && shift
    python=$(find_python) || { bootstrap_tool python >&2 </dev/null; python=$(find_python); }
    exec "$python" -IBS "$module" "$@"
)

# sudo drops the login's environment, and with it the proxy, the mirrors and the private CA.
use_host_network_settings() {
    for name in http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY SSL_CERT_FILE \
        CONDA_CHANNEL_ALIAS UV_DEFAULT_INDEX UV_INDEX_URL; do
        setting=$(sed -n "s/^\(export \)\{0,1\}$name=//p" /etc/environment 2>/dev/null | tr -d "\"'")
        [ -z "$setting" ] || printenv "$name" >/dev/null || export "$name=$setting"
    done
    for bundle in /etc/ssl/certs/ca-certificates.crt \
        /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /etc/ssl/ca-bundle.pem; do
        [ ! -e "$bundle" ] || export SSL_CERT_FILE="${SSL_CERT_FILE:-$bundle}"
    done
}

# Root's PATH will lead through the prefix, so whoever can rename a folder above it can be root.
require_root_owns() {
    [ ! -e "$1/" ] || [ -z "$(find "$1/" -maxdepth 0 \( ! -user root -o -perm -o+w \))" ] ||
        refuse_run "${1:-/} belongs to another user than root, or anyone may write to it. A" \
            "system-wide install would put it on root's PATH. Give it to root, or set cuda_prefix."
    [ -z "$1" ] || require_root_owns "${1%/*}"
}

# A group manages a prefix whose folders it may write to and pass on (mode 2775). Its members run
# each other's programs, so nobody else may have been able to put that folder there.
is_groups() { [ -n "$(find "$1/" -maxdepth 0 -perm -2070 ! -perm -0002 2>/dev/null)" ]; }
is_open_above() {
    [ -n "$1" ] && { [ -n "$(find "${1%/*}/" -maxdepth 0 -perm -0002)" ] || is_open_above "${1%/*}"; }
}

join_group() {
    [ -z "$system_wide" ] && is_groups "$prefix" && { [ ! -e "$state" ] || is_groups "$state"; } &&
        ! is_open_above "$(readlink -f "$prefix")" || return 0
    # Not root as such, who would be running the members' programs.
    group=$(id -G | tr ' ' '\n' | grep -xF "$(stat -Lc %g "$prefix")") || return 0
    mkdir() { (umask 002 && command mkdir "$@"); }
}

# share FOLDER...: lets the group replace what is in them. Only folders need that, and a file may be
# a hard link into someone's own cache.
share() {
    [ -z "$group" ] || find "$@" -type d -user "$(id -u)" ! \( -perm -2070 -group "$group" \) \
        -exec chgrp "$group" {} + -exec chmod g+rwxs {} + 2>/dev/null || true
}

take_lock() {
    [ -z "$system_wide" ] || [ -e "$state/record" ] || require_root_owns "$prefix"
    join_group
    new_folders=$(missing_folders "$prefix")
    [ -e "$state/lock" ] || first_visit=yes
    mkdir -p "$state" || refuse_run "This login may not write to $prefix."
    # shellcheck disable=SC3067 # Every sh on Linux has -O.
    [ -O "$state" ] || [ -n "$group" ] ||
        refuse_run "$prefix was installed by the user $(stat -c %U "$state")." \
            "Run as that user or one of the group that manages it, or name another cuda_prefix."
    [ -z "$group" ] || (umask 002 && : >>"$state/lock") ||
        refuse_run "The group may not write to $state/lock. Run chmod g+w on it."
    # Only a file that is open for writing is locked across NFS.
    exec 9>>"$state/lock"
    flock -w 5 -E 75 9 || case $? in
        75) refuse_run "Another cudaup run is changing this host. Run again when it has ended." ;;
        *) (refuse_run "The file system of $prefix has no locks. Name another cuda_prefix.") ||
            give_up ;;
    esac
    case $(cat "$state/last-run" 2>/dev/null) in
        "$last_change" | "$this_change") ;;
        *) refuse_run "Another cudaup run changed this host after this one planned. Run again." ;;
    esac
    # shellcheck disable=SC3067
    [ ! -e "$work" ] || [ -O "$work" ] || rm -rf "$work" 2>/dev/null ||
        refuse_run "A run of the user $(stat -c %U "$work") was cut off. Have them run again."
    rm -rf "$work/preflight" "$work/notes"
    mkdir -p "$work/bin" "$work/notes" "$work/downloads" "$work/py" || exit
    [ -e "$cache" ] || new_cache=yes
    use_host_network_settings
    use_relay "$work/notes"
    # The relay learns of a distro's mirrors only when it is asked for their list.
    [ -z "${relay:-}" ] || rm -rf "$work"/rpms/*/repodata "$work"/rpms/*/metalink.xml "$work"/rpms/*/mirrorlist
}

# A failed preflight takes away what it brought, and nothing that was there.
give_up() {
    rm -rf "$work" ${new_cache:+"$cache"}
    if [ -n "${first_visit:-}" ]; then
        rm -f "$state/lock"
        printf '%s\n' "$new_folders" "$state" | tac | xargs -r rmdir 2>/dev/null
    fi
    exit 1
}

# begin STEP...: the first change. The list stays until each of its steps has ended.
begin() {
    # On the controller itself, Ctrl-C would reach this script too.
    trap '' INT HUP
    event begun
    [ -e "$state/record" ] || echo "$RECORD_HEADER" | write "$state/record" || exit
    note "prefix $prefix"
    for folder in $new_folders; do note "folder $folder"; done
    echo "$this_change" | write "$state/last-run" || exit
    [ ! -e "$state/packages-before" ] || record_interrupted_transaction || exit
    if [ $# = 0 ]; then rm -f "$state/unfinished"; else printf '%s\n' "$@" | write "$state/unfinished"; fi
    snapshot_written
    kept_log=$state/logs/$run.log
}

ended() {
    [ -e "$state/unfinished" ] || return 0
    grep -vxF -- "$1" "$state/unfinished" | write "$state/unfinished"
    [ -s "$state/unfinished" ] || rm "$state/unfinished"
}

# perform COMMAND...: sets $status. Output goes to a file, so that a lost connection cannot kill
# a step half-way.
perform() {
    (umask 077 && : >"$log")
    report_progress 9<&- &
    (set -e; "$@") >>"$log" 2>&1 </dev/null
    status=$?
    kill $! 2>/dev/null
    snapshot_written
    # uv leaves its lock files writable for everyone.
    find "$cache/uv" -name 'archive-*' -prune -o -type f -name '*.lock' -perm -002 \
        -exec chmod go-w {} + 2>/dev/null
    share "$work" "$cache"
    for mark in "$state"/store/*.incomplete; do share "${mark%.*}"; done
    # In a subshell: writing to a lost connection must not stop the recovery that follows.
    (report_log "$@")
    return 0
}

report_log() {
    lines=$(printable <"$log" | without_logins) 2>/dev/null
    # Only a run that can enter the history keeps a log, so `clean` leaves none of its own.
    if [ -n "${kept_log:-}" ] && { [ -e "$kept_log" ] || grep -qsF "$run" "$state/pending.json"; }; then
        mkdir -p "$state/logs" && umask 077 && printf '== %s\n%s\n' "$title" "$lines" >>"$kept_log"
        [ -z "$group" ] || chmod g+r "$kept_log"
    fi 2>/dev/null
    # On a full disk the log is lost too.
    [ "$status" = 0 ] || [ "$(df -Pk "$prefix" | awk 'NR == 2 { print $4 }')" -gt 1024 ] ||
        event cause "The disk that holds $prefix is full. Make room."
    [ "$status" = 0 ] && kind=note || kind=cause
    printf '%s\n' "$lines" | tail -n 2000 | sed -e '/^$/d' -e "s/^cudaup: /::cudaup $kind /;t" \
        -e 's/^cudaup-note: /::cudaup note /;t' -e 's/^cudaup-next:/::cudaup next/;t' -e 's/^/::cudaup log /'
}

# Downloads all go to the work folder or the cache, so their growth stands for the bytes.
downloaded() { nice -n 19 du -sck "$work" "$cache" 2>/dev/null | tail -n 1 | cut -f1; }

report_progress() {
    sleep 1 >/dev/null 2>&1 # Most steps are over by then.
    start=$(downloaded)
    while sleep 3 >/dev/null 2>&1 && kill -0 $$; do event progress $(($(downloaded) - start)); done 2>/dev/null
}

# take_step ID TITLE FUNCTION [RECOVERY]
take_step() {
    # Failing to write means that the controller is gone, which stops the run between two steps.
    event step "$1" || exit
    title=$2
    perform unless_built_ahead "$3"
    if [ "$status" = 0 ]; then ended "$1"; return; fi
    touch "$work/notes/stop"
    if [ $# = 4 ]; then
        (event recovering)
        perform "$4"
        event recovered "$status"
    fi
    wait
    exit 1
}

# build_ahead FUNCTION...: builds in the store touch nothing else, so they need not wait for DKMS.
# One that fails here is run again in its turn, where its failure is reported.
build_ahead() {
    for build; do echo waiting >"$work/notes/$build"; done
    (umask 077 && : >"$work/ahead.log")
    for build; do
        result=skipped
        if [ ! -e "$work/notes/stop" ] && kill -0 $$; then
            (set -e; "$build") >"$work/ahead.log" 2>&1
            result=$?
            cp "$work/ahead.log" "$work/notes/$build.log"
            [ $result = 0 ] || touch "$work/notes/stop"
        fi
        echo $result | write "$work/notes/$build"
    done >/dev/null 2>&1 </dev/null &
}

unless_built_ahead() {
    while grep -qs waiting "$work/notes/$1"; do sleep 0.5; done
    if grep -qsx 0 "$work/notes/$1"; then cat "$work/notes/$1.log"; else "$1"; fi
}

# finish [erase]
finish() {
    rm -rf "$work"
    [ $# = 0 ] || erase_state
    event finished
}
