# shellcheck shell=sh disable=SC2154
# Package transactions, and what they are checked against. Each manager's own file gives:
#   use_packages                  sets the manager up for this step
#   installed                     "NAME VERSION" for every package
#   simulate COMMAND              proves that an install would work
#   before_transaction COMMAND, run_manager COMMAND

# Filters of lists with one item a line. `only` and `except` take such a list.
plain_names() { sed -E 's/:(amd64|arm64)( |$)/\2/'; }
only() { grep -xF -- "$1" || true; }
except() { grep -vxF -- "$1" || true; }

# checksum TEXT: a number to name a file after.
checksum() { echo "$1" | cksum | cut -d' ' -f1; }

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

# record_new: those of the packages on standard input that were not there before the transaction.
record_new() {
    awk 'FILENAME != "-" { seen[$0]; next }
        !($1 in seen) && !(("package " $1) in seen) { seen[$1]; print "package " $1 }' \
        "$state/packages-before" "$state/record" - | cat "$state/record" - | write "$state/record" &&
        rm "$state/packages-before" "$state/packages-expected"
}

# Only the packages that it was expected to add count, since someone may have installed others since.
record_interrupted_transaction() {
    installed >"$work/notes/installed" &&
        awk -F'[: ]' 'FILENAME != "-" { expected[$0]; next } $1 in expected' \
            "$state/packages-expected" - <"$work/notes/installed" | record_new
}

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
