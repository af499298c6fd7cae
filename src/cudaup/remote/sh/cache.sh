# shellcheck shell=sh disable=SC2154
# The prefix's cache: the tools, and the unpacked wheels and conda packages that builds share.
# Only large binaries are shared, as read-only hard links. Each build has its own copy of the rest,
# so that an edit in one environment shows in no other. Where a group manages the prefix, each
# member has a part of their own, since nobody may link to another user's read-only file.

# receive_tool LABEL FILE SHA256: the login uploaded it, so it is checked once it is out of reach.
receive_tool() {
    cp "$2" "$work/notes/tool" && echo "$3  $work/notes/tool" | sha256sum -c --status ||
        (refuse_run "${1%%-*} did not arrive whole in ${2%/*}. Make room there.") || return
    rm -f "$cache/tools/${1%-*}"-*
    gzip -cdf "$work/notes/tool" | write "$cache/tools/$1" 755
}

use_tool() { ln -sfn "$cache/tools/$1" "$work/bin/${1%%-*}"; }

# bootstrap_tool PROGRAM: from conda-forge.
bootstrap_tool() {
    home=$cache/tools/conda-$(uname -m)-$1
    [ -e "$home/.complete" ] || { conda_create "$home" "$1" && : >"$home/.complete"; }
    ln -sfn "$home/bin/$1" "$work/bin/$1"
}

# The folder of each unpacked package.
cache_entries() {
    find "$cache"/uv/*/archive-* -mindepth 1 -maxdepth 1 2>/dev/null || true
    find "$cache/conda" -mindepth 1 -type d -exec test -e {}/info/index.json \; -print -prune 2>/dev/null || true
}

# find_shareable FOLDER EXPRESSION...
find_shareable() (
    folder=$1 && shift
    find "$folder" -type f -size +512k \( -name '*.so' -o -name '*.so.*' -o -name '*.a' -o -perm -u+x \) "$@"
)

# unshare_files FOLDER: gives a build its own copy of all that it may not share.
unshare_files() (
    list=$work/notes/unshare-${1##*/}
    # What the first half does not match is no binary, or a small one.
    find_shareable "$1" \( -links 1 -o ! -user "$(id -u)" -o -exec chmod a-w {} + \) \
        -o -type f -links +1 -print0 >"$list"
    [ -s "$list" ] || return 0
    # A host's first Python is the only one that it has.
    find_python >/dev/null || ln -sfn "$1/bin/python3" "$work/bin/python"
    run_python unshare <"$list"
)

# So that check_cache can tell if one of them changes.
note_shared() {
    [ ! -d "$cache" ] || {
        cat "$cache/shared" 2>/dev/null || true
        find_shareable "$cache" -links +1 -printf '%s %T@ %p\n'
    } | sort -u | write "$cache/shared"
}

# discard FOLDER...: each goes at once, since half a package would be taken for a whole one.
discard() {
    for entry; do
        [ ! -e "$entry" ] || mv "$entry" "$(mktemp -d "$work/notes/discarded-XXXXXX")"
    done
    rm -rf "$work"/notes/discarded-*
}

check_cache() {
    [ ! -e "$work/notes/cache-checked" ] || return 0
    touch "$work/notes/cache-checked"
    # root can write to a shared file all the same. A repair must then not get that file back.
    if [ -s "$cache/shared" ] &&
        find_shareable "$cache" -printf '%s %T@ %p\n' | grep -qvxFf - "$cache/shared"; then
        discard "$cache/uv" "$cache/conda" "$cache/shared"
    fi
    # uv would follow its notes of a wheel to a folder that has been pruned.
    find "$cache"/uv/*/wheels-* -xtype l 2>/dev/null | while read -r link; do rm -f "$link".* "$link"; done
}

# What no build shares, and the indexes.
unused_cache() {
    # By inode, since uv also links files within its cache.
    { find "$state/store" "$cache/tools" -type f -links +1 -printf 'used %i\n' 2>/dev/null || true
      cache_entries | while read -r entry; do
          echo "entry 0 $entry" && find "$entry" -type f -links +1 -printf "entry %i %H\n"
      done
    } | awk '$1 == "used" { used[$2]; next } { shared[$3] += $2 in used }
        END { for (entry in shared) if (!shared[entry]) print entry }'
    for kind in builds git sdists simple; do find "$cache"/uv/*/$kind-* -maxdepth 0 2>/dev/null || true; done
    find "$cache"/conda/*/cache -maxdepth 0 2>/dev/null || true
}

prune_cache() {
    check_cache
    rm -f "$cache/shared"
    # shellcheck disable=SC2046 # A prefix has no spaces.
    discard $(unused_cache)
    find "$cache"/uv/*/files-* -type f -links 1 -delete 2>/dev/null || true
    note_shared
}
