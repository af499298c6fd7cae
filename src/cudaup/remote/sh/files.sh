# shellcheck shell=sh disable=SC2154
# Every change outside the store is noted in the record before it is made. A path has up to three
# copies: in original/ from before cudaup, in $undo from before this run, and in last-written/.
undo=$work/notes/previous

recorded() { grep -qsxF -- "$1" "$state/record"; }
note() { recorded "$1" || { cat "$state/record"; printf '%s\n' "$1"; } | write "$state/record"; }
forget() { grep -vxF -- "$1" "$state/record" | write "$state/record"; }

# write PATH [MODE]: from stdin, whole or not at all. The draft has a fixed name beside the file,
# so that a rerun replaces what a killed run left.
write() (
    new=${1%/*}/.${1##*/}.cudaup-new
    mkdir -p "${1%/*}" && rm -f "$new" && umask 077 && set -C || exit
    # Without -d, Ubuntu 26.04's sync waits for every disk. CentOS 7's has no options.
    cat >"$new" && chmod "${2:-644}" "$new" && { sync -d "$new" 2>/dev/null || sync; } &&
        mv -fT "$new" "$1" && exit
    rm -f "$new"
    exit 1
)

copy() { mkdir -p "${2%/*}" && cp -aT --remove-destination "$1" "$2"; }

missing_folders() {
    [ -d "${1:-/}" ] || { missing_folders "${1%/*}" && printf '%s\n' "$1"; }
}

is_ours() { recorded "file $1" || same "$1" "$state/last-written$1"; }

# require_vacant PATH: nothing is there, or what cudaup put there is still the same kind of thing.
require_vacant() {
    exists "$1" || return 0
    if [ -L "$state/last-written$1" ] || [ -d "$1" ]; then [ -L "$1" ]; fi && is_ours "$1" ||
        die "$1 is in the way, and cudaup did not put it there. Move it, then run again."
}

# track PATH: about to change it.
track() {
    if [ -n "$in_preflight" ]; then return 0; fi
    if recorded "file $1" || recorded "edited $1"; then :
    elif exists "$1" && ! is_ours "$1"; then
        copy "$1" "$state/original$1"
        note "edited $1"
    else
        for folder in $(missing_folders "${1%/*}"); do note "folder $folder"; done
        note "file $1"
    fi
    mkdir -p "$undo"
    if ! grep -qsxF -- "$1" "$undo/paths"; then
        ! exists "$1" || copy "$1" "$undo/files$1"
        printf '%s\n' "$1" >>"$undo/paths"
    fi
    printf '%s\n' "$1" >>"$state/touched"
}

# track_shared PATH: about to change a part of a file that others change too.
track_shared() { keep_edits "$1"; track "$1"; }

is_lock_list() { case " $LOCK_LISTS " in *" $1 "*) ;; *) false ;; esac; }

# merge_locks BASE EDITED COPY [NAMES BUT]: rewrites COPY as lock_lists.py says.
merge_locks() {
    run_python lock_lists "$@" >"$work/notes/merged" || return
    [ ! -s "$work/notes/merged" ] && [ ! -e "$3" ] || write "$3" "$(stat -Lc %a "$2")" <"$work/notes/merged"
}

# keep_edits PATH: what someone has changed since cudaup last wrote the file goes into each copy
# that a removal or a rollback would put back. Only a list of locks can be merged entry by entry.
keep_edits() (
    written=$state/last-written$1
    [ -z "$in_preflight" ] && [ -f "$1" ] && { recorded "file $1" || recorded "edited $1"; } &&
        ! grep -qsxF -- "$1" "$state/touched" && ! same "$1" "$written" || exit 0
    for copies in "$state/original" "$state"/drivers/*/files; do
        [ "$copies" = "$state/original" ] || grep -qsxF -- "$1" "${copies%/*}/paths" || continue
        if is_lock_list "$1"; then merge_locks "$written" "$1" "$copies$1"; else copy "$1" "$copies$1"; fi ||
            exit
    done
    note "edited $1" && forget "file $1" && copy "$1" "$written"
)

snapshot_written() {
    [ -e "$state/touched" ] || return 0
    while read -r path; do
        rm -f "$state/last-written$path"
        ! exists "$path" || copy "$path" "$state/last-written$path"
    done <"$state/touched"
    rm "$state/touched"
}

# Where a path really is: a preflight writes under its own root.
at() { printf '%s\n' "${in_preflight:+$work/preflight}$1"; }

put() { track "$1" && write "$(at "$1")" "${2:-644}"; }
drop() { ! recorded "file $1" || { track "$1" && rm -f "$(at "$1")"; }; }

# edit PATH FILTER...: rewrites someone else's file, keeping its mode.
edit() (
    path=$1 && shift
    text=$("$@" <"$(at "$path")") || exit
    keep_edits "$path" || exit
    printf '%s\n' "$text" | put "$path" "$(stat -Lc %a "$(at "$path")")"
)

# symlink TARGET PATH
symlink() {
    track "$2"
    mkdir -p "${2%/*}"
    ln -sfn "$1" "$2.cudaup-new"
    mv -fT "$2.cudaup-new" "$2"
}

# A shared file gets one line, and later loses just that line.
add_line() {
    if grep -qsxF -- "$2" "$1"; then return 0; fi
    note "line $1 $2"
    { [ ! -e "$1" ] || awk 1 "$1"; printf '%s\n' "$2"; } |
        write "$(readlink -f "$1")" "$(stat -Lc %a "$1" 2>/dev/null)"
}

remove_line() {
    [ ! -e "$1" ] || grep -vxF -- "$2" "$1" | write "$(readlink -f "$1")" "$(stat -Lc %a "$1")"
    forget "line $1 $2"
}

same() {
    if [ -L "$1" ] || [ -L "$2" ]; then
        [ "$(readlink "$1")" = "$(readlink "$2")" ]
    else
        [ -f "$1" ] && [ -f "$2" ] && [ "$(sha256sum <"$1")" = "$(sha256sum <"$2")" ]
    fi
}

# restore PATH COPIES: back to its copy, or gone if it has none. Someone's later change is kept.
restore() {
    ! is_lock_list "$1" || keep_edits "$1"
    if same "$1" "$2$1"; then return 0; fi
    if exists "$1" && ! same "$1" "$state/last-written$1"; then
        remark "Left $1, which has changed since cudaup wrote it."
    elif exists "$2$1"; then
        track "$1"
        copy "$2$1" "$1.cudaup-new"
        mv -fT "$1.cudaup-new" "$1"
    elif exists "$1" && ! packaged "$1"; then
        track "$1"
        rm -f "$1"
    fi
}

# release PATH: back to how it was before cudaup, and no longer cudaup's.
release() {
    recorded "file $1" || recorded "edited $1" || return 0
    restore "$1" "$state/original"
    snapshot_written
    forget "file $1" && forget "edited $1"
    rm -f "$state/original$1" "$state/last-written$1"
    ! recorded "folder ${1%/*}" || rmdir "${1%/*}" 2>/dev/null || true
}

packaged() { dpkg-query -S "$1" >/dev/null 2>&1 || rpm -qf "$1" >/dev/null 2>&1; }
