# shellcheck shell=sh disable=SC2154,SC2034
# Runs a plan on its host: take the lock, simulate, then change things one step at a time.
# The caller sets $prefix, $this_run and $surveyed_run. Only progress goes to stdout.
export LC_ALL=C PATH="$prefix/.cudaup/work/bin:$PATH:/usr/sbin:/sbin"
state=$prefix/.cudaup work=$prefix/.cudaup/work log=$prefix/.cudaup/work/log in_preflight=
umask 022
cd / || exit

# `die` states a cause. `fail` states a symptom, whose cause the output before it may show.
fail() { printf '%s\n' "$*" >&2; exit 1; }
die() { fail "cudaup: $*"; }
has() { command -v "$1" >/dev/null; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
printable() { tr '\r' '\n' | tr -cd '\n -~' | grep '[[:alnum:]]'; }
without_logins() { sed 's|://[^/@ ]*@|://***@|g'; }

# A command that a preflight leaves out.
unless_preflight() { [ -n "$in_preflight" ] || "$@"; }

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

take_lock() {
    new_folders=$(missing_folders "$prefix")
    mkdir -p "$state" || exit
    # shellcheck disable=SC3067 # Every sh on Linux has -O.
    [ -O "$state" ] || die "$state belongs to another user."
    # Only a file that is open for writing is locked across NFS.
    exec 9>>"$state/lock"
    flock -w 5 -E 75 9 || case $? in
        75) die "Another cudaup run is changing this host. Run again when it has ended." ;;
        *) (die "The file system of $prefix has no locks. Name another cuda_prefix.") || give_up ;;
    esac
    case $(cat "$state/last-run" 2>/dev/null) in
        "$surveyed_run" | "$this_run") ;;
        *) die "Another cudaup run changed this host after it was surveyed. Run again." ;;
    esac
    rm -rf "$work/preflight" "$work/notes"
    mkdir -p "$work/bin" "$work/notes" "$work/downloads" || exit
    use_host_network_settings
}

# A failed preflight leaves no trace.
give_up() {
    rm -rf "$work"
    if [ ! -e "$state/record" ]; then
        rm -rf "$state"
        printf '%s\n' "$new_folders" | tac | xargs -r rmdir
    fi
    exit 1
}

# begin STEP...: the first change. Until every step has ended, the previous stack stays the one
# from before this run, so a rerun after an interruption can still go back to it.
begin() {
    # On the controller itself, Ctrl-C would reach this script too.
    trap '' INT HUP
    [ -e "$state/record" ] || echo 'cudaup-record 1' | write "$state/record" || exit
    for folder in $new_folders; do note "folder $folder"; done
    echo "$this_run" | write "$state/last-run" || exit
    [ ! -e "$state/packages-before" ] || record_interrupted_transaction || exit
    [ $# -gt 0 ] || return 0
    # A new change of driver goes back to the driver that works now.
    if ! amid_driver_change && ! grep -qsx driver "$state/unfinished"; then
        [ -e "$state/unfinished" ] && [ ! -e "$work/notes/driver" ] || rm -rf "$state/former"
    fi
    printf '%s\n' "$@" | write "$state/unfinished"
}

ended() {
    [ -e "$state/unfinished" ] || return 0
    grep -vxF -- "$1" "$state/unfinished" | write "$state/unfinished"
    [ -s "$state/unfinished" ] || rm "$state/unfinished"
}

# Failing to write means that the controller is gone, which stops the run between two steps.
announce() { printf '%s\n' "$1" || exit; }

clear_log() { (umask 077 && : >"$log"); }

# perform COMMAND...: sets $status. Output goes to a file, so that a lost connection cannot kill
# a step half-way.
perform() {
    clear_log
    show_progress 9<&- &
    (set -e; "$@") >>"$log" 2>&1 </dev/null
    status=$?
    kill $! 2>/dev/null
    seal
    if [ $status = 0 ]; then
        remarks=$(sed -n 's/^cudaup: /  /p' "$log" 2>/dev/null)
    else
        remarks=$(printable <"$log" | tail -n 30 | without_logins | sed 's/^/  | /')
    fi
    # On a full disk the log is lost too.
    [ $status = 0 ] || [ "$(df -Pk "$prefix" | awk 'NR == 2 { print $4 }')" -gt 1024 ] ||
        remarks="  | cudaup: The disk that holds $prefix is full. Make room."
    # In a subshell: writing to a lost connection must not stop the recovery that follows.
    [ -z "$remarks" ] || (printf '%s\n' "$remarks")
    return 0
}

show_progress() {
    seconds=0
    while sleep 15 >/dev/null 2>&1 && kill -0 $$; do
        seconds=$((seconds + 15))
        latest=$(tail -c 2000 "$log" | printable | tail -n 1 | without_logins)
        printf '  %d:%02d %.56s\n' $((seconds / 60)) $((seconds % 60)) "${latest:-Working}"
    done 2>/dev/null
}

# take_step ID TITLE FUNCTION [RECOVERY]
take_step() {
    announce "$2"
    perform unless_built_ahead "$3"
    if [ "$status" = 0 ]; then ended "$1"; return; fi
    touch "$work/notes/stop"
    if [ $# = 4 ]; then
        perform "$4"
        [ "$status" = 0 ] && echo "Rolled back." || echo "The rollback failed too."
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
            (set -e; "$build")
            result=$?
            [ $result = 0 ] || touch "$work/notes/stop"
        fi
        echo $result | write "$work/notes/$build"
    done >>"$work/ahead.log" 2>&1 </dev/null &
}

unless_built_ahead() {
    while grep -qs waiting "$work/notes/$1"; do tail -n 1 "$work/ahead.log" && sleep 0.5; done
    if ! grep -qsx 0 "$work/notes/$1"; then "$1"; fi
}

finish() {
    rm -rf "$work"
    [ ! -e "$state/record" ] || [ -e "$state/unfinished" ] || delete_superseded
}

# erase_state FOLDER...: the folders that cudaup made go only if nothing else is in them.
erase_state() {
    rm -rf "$state/store" "$state/former" "$state/left" "$state/original"
    rm -rf "$state"
    for folder; do rmdir "$folder" 2>/dev/null || true; done
}
