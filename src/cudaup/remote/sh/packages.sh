# shellcheck shell=sh disable=SC2154
# What the package managers share. Each manager's own file gives:
#   installed          "NAME VERSION" for every package
#   versions NAME      the upstream versions on offer, from $origin if that is set
#   simulate COMMAND   proves that an install would work
#   save NAME VERSION FOLDER, reinstall FOLDER, force_out NAME..., uninstall NAME...

# transaction COMMAND...: runs a package manager, and records the packages that it adds.
transaction() {
    if [ -n "$in_preflight" ]; then
        simulate "$@"
        tr -s ' ' '\n' <"$work/simulation" >>"$work/notes/simulated"
        return
    fi
    before_transaction "$@"
    cat "$work/notes/simulated" 2>/dev/null | write "$state/packages-expected"
    installed | cut -d' ' -f1 | write "$state/packages-before"
    outcome=0
    "$@" || outcome=$?
    installed | record_new
    return $outcome
}

record_new() {
    awk 'FILENAME != "-" { seen[$0]; next }
        !($1 in seen) && !(("package " $1) in seen) { seen[$1]; print "package " $1 }' \
        "$state/packages-before" "$state/record" - | cat "$state/record" - | write "$state/record"
    rm "$state/packages-before" "$state/packages-expected"
}

# Someone else may have installed packages since.
record_interrupted_transaction() {
    installed | awk -F'[: ]' 'FILENAME != "-" { expected[$0]; next } $1 in expected' \
        "$state/packages-expected" - | record_new
}

# newest VERSION NAME...: the newest release of this branch or version that all of them have.
newest() (
    wanted=$1 && shift
    for name; do versions "$name" | sort -u; done | sort -V | uniq -c |
        awk -v all=$# -v wanted="$wanted." '$1 == all && index($2 ".", wanted) == 1 { print $2 }' |
        tail -n 1 | grep . ||
        fail "The repository does not offer version $wanted of: $*. It has $(versions "$1" |
            sort -uVr | head -n 8 | xargs | sed 's/^$/none, or did not answer/')."
)

# offered VERSION NAME...: those that exist at this version.
offered() (
    version=$1 && shift
    for name; do ! versions "$name" | grep -qxF "$version" || echo "$name"; done
)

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

# One line for each OpenPGP primary key in a binary file: where it starts, and its length.
primary_keys() {
    od -An -v -tu1 "$1" | awk '{ for (i = 1; i <= NF; i++) byte[n++] = $i } END {
        for (at = 0; at < n; at += size) {
            head = byte[at++]; size = 0; width = 0
            if (head < 192) { tag = int(head / 4) % 16; width = 2 ^ (head % 4) }
            else {
                tag = head % 64; size = byte[at++]
                if (size == 255) { size = 0; width = 4 }
                else if (size >= 192) size = (size - 192) * 256 + byte[at++] + 192
            }
            while (width--) size = size * 256 + byte[at++]
            if (tag == 6) print at, size
        }
    }'
}

# A bare host has no gpg. RFC 4880, 12.2: the SHA-1 of 0x99, a two-byte length and the key.
fingerprints() {
    primary_keys "$1" | while read -r start size; do
        # shellcheck disable=SC2059
        { printf "\\231\\$(printf %o $((size / 256)))\\$(printf %o $((size % 256)))"
          tail -c +$((start + 1)) "$1" | head -c "$size"; } | sha1sum | cut -c1-40 | tr a-f A-F
    done
}

# get_key URL FINGERPRINT...: sets $key.asc and $key.gpg, holding no key but those named.
get_key() {
    key=$work/notes/$2
    [ ! -e "$key.gpg" ] || return 0
    fetch "$1" "$key.asc"
    tr -d '\r' <"$key.asc" | grep -E '^[A-Za-z0-9+/]+=*$' | base64 -d >"$key.new" || true
    found=$(fingerprints "$key.new" | xargs)
    strangers=$(fingerprints "$key.new" | grep -cvxF "$(shift && printf '%s\n' "$@")" || true)
    [ -n "$found" ] && [ "$strangers" = 0 ] && [ "$(grep -c 'BEGIN PGP' "$key.asc")" = 1 ] ||
        die "The signing key at $1 has the wrong fingerprint: ${found:-none}, not $2."
    mv "$key.new" "$key.gpg"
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
