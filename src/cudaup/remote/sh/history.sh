# shellcheck shell=sh disable=SC2154,SC2034
# The state folder's own files: generations, their migration, and their removal.
RECORD_HEADER='cudaup-record 2'
DRIVER_SETTINGS='^/(etc/(apt|dnf|yum|zypp|pki|modprobe|modules-load)|usr/share/keyrings)'

# commit NUMBER: from stdin. Facts pass over a pending note whose number is taken.
commit() {
    write "$state/generations/$1.json"
    abandon
}

abandon() { rm -f "$state/pending.json"; }

prune_state() { for path; do rm -rf "${state:?}/$path"; done; }

# migrate DRIVER UNVERIFIED: from record 1, with generation 1 on stdin. DRIVER is the previous
# one's key. Each move is atomic and can be repeated, and the new header shuts release 0.1 out first.
migrate() {
    [ -e "$state/generations/1.json" ] || write "$state/generations/1.json"
    sed "1s/.*/$RECORD_HEADER/" "$state/record" | write "$state/record"
    [ ! -d "$state/left" ] || mv -T "$state/left" "$state/last-written"
    for folder in "$state"/store/*/; do
        [ ! -d "$folder" ] || [ -e "$folder.complete" ] || : >"${folder%/}.incomplete"
    done
    old=$state/former
    if [ -d "$old/driver" ]; then
        [ ! -d "$old/files" ] || mv -T "$old/files" "$old/driver/files"
        grep -E "$DRIVER_SETTINGS" "$old/paths" | write "$old/driver/paths"
        if [ -n "$2" ]; then echo "$1" | write "$state/driver-to-verify"; fi
        mkdir -p "$state/drivers"
        mv -T "$old/driver" "$state/drivers/$1"
    fi
    rm -rf "$old"
}

# The folders that cudaup made go only if nothing else is in them. The record goes last, so that
# an interrupted removal is finished by the next.
erase_state() {
    folders=$(sed -n 's/^folder //p' "$state/record" | sort -r)
    # shellcheck disable=SC2086 # The planner has checked that they are plain paths.
    rmdir $folders 2>/dev/null
    (cd "$state" && rm -rf cache drivers generations last-written logs original pending.json \
        driver-to-verify initramfs-due packages-* touched unfinished last-run .*.cudaup-new &&
        rm -f record lock)
    # shellcheck disable=SC2086
    rmdir "$state/store" "$state" $folders 2>/dev/null
    return 0
}
