# shellcheck shell=sh disable=SC2154
# What a source carries. When a preflight finds that it is not what the catalog says, the host lists
# it, and the controller plans again. Each manager's own file gives:
#   listing NAME...    "NAME BUILD" for each build in the repository $origin, or else in the distro's
#   available SPEC...  those that any repository has

differs_from_catalog() { : >"$work/notes/differs"; }

# not_found FILE: the server answered that it has no such archive.
not_found() { echo "$1 404" >>"$work/notes/not-found" && differs_from_catalog; }

# versions NAME: the upstream version of each of its builds.
versions() { listing "$1" | awk '{ sub(/^[0-9]+:/, "", $2); sub(/-.*/, "", $2); print $2 }'; }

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

# if_offered VERSION NAME...: prints the version, if all of them have it.
if_offered() { [ "$(offered "$@" | wc -l)" = $(($# - 1)) ] && echo "$1"; }

# unavailable SPEC...
unavailable() { for spec; do [ -n "$(available "$spec")" ] || echo "$spec"; done; }

# require_offered GLOB NAME...: each has a version that matches.
require_offered() (
    glob=$1 && shift
    listing "$@" >"$work/notes/listing"
    for name; do
        while read -r offered build; do
            # shellcheck disable=SC2254
            case "$offered ${build#*:}" in "$name "$glob) continue 2 ;; esac
        done <"$work/notes/listing"
        differs_from_catalog
        not_offered "${glob%-\*}" "$name"
    done
)

# require_absent NAME: for a package that the catalog does not expect.
require_absent() { [ -z "$(listing "$1")" ] || { differs_from_catalog && fail "The repository has $1."; }; }

# A distro has several indexes, and one that did not answer must not pass for an empty one.
require_every_index() {
    unless_stalled apt-get -q update -o Acquire::Retries::Delay=false >"$work/notes/update" 2>&1
    if grep -E '^(Err|E):' "$work/notes/update"; then exit 1; fi
}

# For the rest of a preflight's check, specs that cannot be met differ from the catalog.
watch_conda_solver() { trap '! grep -q "Could not solve" "$log" || differs_from_catalog' EXIT; }

# conda_listing NAME...: "NAME VERSION CUDA" for each build, where CUDA is what it depends on.
conda_listing() {
    for name; do
        conda_forge search --json "$name" >"$work/notes/search"
        awk -F'"' -v name="$name" '
            $2 ~ /^(cuda-version|cudatoolkit) / && !cuda { cuda = $2; sub(/^[^ ]* /, "", cuda) }
            $2 == "version" { print name, $4, cuda; cuda = "" }' "$work/notes/search"
    done
}

# report_offers SOURCE FUNCTION: all that the function lists or, if it fails, nothing.
report_offers() {
    [ -e "$work/notes/differs" ] || return 0
    (set -e; in_preflight=yes; "$2") >/dev/null 2>&1 </dev/null 3>"$work/notes/listed"
    # shellcheck disable=SC2181 # As a condition, it would run without `set -e`.
    [ $? != 0 ] || sort -u "$work/notes/listed" | sed "s/^/::cudaup offer $1 /"
}

# hold_release URL PIN-FILE RELEASE NAME...: these and their parts, each at its version in that
# exact release of CUDA. The index only says which; the package manager checks what it installs.
hold_release() (
    url=$1 pin_file=$2 parts=$work/notes/parts-$3 && shift 2
    if [ ! -e "$parts" ]; then
        index=Packages.gz
        if [ ! -e "$work/apt.conf" ]; then
            fetch "$url/repodata/repomd.xml" "$parts.xml"
            index=$(run_python index primary "$parts.xml")
        fi
        fetch "$url/$index" "$parts.gz"
        run_python index parts "$parts.gz" "$@" >"$parts"
    fi
    if [ -e "$work/apt.conf" ]; then
        awk '{ print "Package: " $1 "\nPin: version " $2 "-*\nPin-Priority: 1001\n" }' "$parts" |
            put "$pin_file"
        exit
    fi
    for version in $(cut -d' ' -f2 "$parts" | sort -u); do
        # shellcheck disable=SC2046
        lock "$version-*" $(awk -v version="$version" '$2 "" == version { print $1 }' "$parts")
    done
)

# parts_in_preflight RELEASE: there, rpm's locks hold only the packages that are named.
parts_in_preflight() { [ -z "$in_preflight" ] || cut -d' ' -f1 "$work/notes/parts-$1"; }
