# shellcheck shell=sh disable=SC2154
# Stops a package manager that waits for ever on a source.
stall_seconds=300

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
