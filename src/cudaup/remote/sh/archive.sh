# shellcheck shell=sh disable=SC2154
# NVIDIA's archives and runfiles.

fetch_once() {
    if has curl; then
        curl -fsSL --netrc-optional --connect-timeout 20 --speed-time 60 -C - -o "$2" "$1" && return
        # Not every server can resume.
        [ $? != 33 ] || rm -f "$2"
        return 1
    elif has wget; then
        wget ${relay:+--ca-certificate="$relay_pem"} -nv -c -t 1 -T 60 -O "$2" "$1"
    else
        unless_stalled /usr/lib/apt/apt-helper -o APT::Sandbox::User="$(id -un)" \
            ${relay:+-c "$relay_conf"} download-file "$1" "$2"
    fi
}

# fetch URL FILE: resumes from what an earlier try left. A try that gains ground is not counted.
fetch() {
    furthest=0
    for pause in 2 10 0; do
        while ! fetch_once "$1" "$2"; do
            reached=$(stat -c %s "$2" 2>/dev/null || echo 0)
            [ "$reached" -gt $furthest ] || { sleep $pause && continue 2; }
            furthest=$reached
        done
        return 0
    done
    fail "Could not download $1. Set cuda_mirror, or take another cuda_source."
}

# download URL DIGEST: into $work/downloads. NVIDIA publishes only MD5 for its runfiles.
download() (
    file=$work/downloads/${1##*/} sum=sha256sum
    [ ${#2} != 32 ] || sum=md5sum
    [ ! -e "$file" ] || exit 0
    trap '[ -e "$file" ] || ! tail -n 5 "$log" | grep -qw 404 || not_found "${file##*/}"' EXIT
    whole() { [ -e "$file.part" ] && echo "$1  $file.part" | $sum -c --status; }
    whole "$2" || if fetch "$1" "$file.part" && ! whole "$2"; then
        rm "$file.part"
        die "$1 does not have the expected hash, so it was not used."
    fi
    mv "$file.part" "$file"
)

# unpack FOLDER NAME...: each archive has one folder at its top. nvcc looks in lib64.
unpack() (
    folder=$1 && shift
    for name; do tar -xf "$work/downloads/$name" -C "$folder" --strip-components=1 --no-same-owner; done
    [ -e "$folder/lib64" ] || ln -s lib "$folder/lib64"
)

# As root a runfile would also write links, menus and linker entries all over the system.
unprivileged() { if [ "$(id -u)" = 0 ]; then runuser -u nobody -- "$@"; else "$@"; fi; }

INSTALLER_LOG=/tmp/cuda-installer.log

# The installer of 10.1 and later crashes if it cannot write its log.
require_installer_log() {
    ! exists $INSTALLER_LOG || unprivileged test -w $INSTALLER_LOG ||
        die "$INSTALLER_LOG, from an earlier install, would crash NVIDIA's runfile. Delete it."
}

require_perl() { has perl || die "NVIDIA's runfiles before 10.1 need perl. Install it first."; }

# run_runfile NAME OPTION FOLDER
run_runfile() (
    runfile=$work/downloads/$1 scratch=$work/runfile
    rm -rf "$scratch" && mkdir "$scratch"
    [ "$(id -u)" != 0 ] || chown nobody "$3" "$scratch"
    cd "$scratch" || exit
    # CUDA 8.0 expects the current folder on Perl's path.
    [ "$2" = --installpath ] || unprivileged sh "$runfile" --tar mxf ./InstallUtils.pm || true
    unprivileged env -u DISPLAY HOME="$scratch" PERL5LIB="$scratch" \
        LD_LIBRARY_PATH="$work/libxml2/lib" sh "$runfile" \
        --silent --toolkit --override "$2=$3" --tmpdir="$scratch" ||
        { unprivileged tail -n 20 $INSTALLER_LOG || true; rm -rf "$3"; }
    unprivileged rm -f $INSTALLER_LOG 2>/dev/null || true
    cd / && rm -rf "$scratch" "$runfile"
    [ -x "$3/bin/nvcc" ] || fail "NVIDIA's runfile ended without installing nvcc."
    [ "$(id -u)" != 0 ] || chown -hR root: "$3"
)

# mirror_home HOME FOLDER: links to all of a toolkit but nvcc, which the plan wraps.
mirror_home() {
    mkdir -p "$2/bin"
    find "$1/" -mindepth 1 -maxdepth 1 ! -name bin ! -name '.*' -exec ln -st "$2" {} +
    find "$1/bin/" -mindepth 1 -maxdepth 1 ! -name nvcc -exec ln -st "$2/bin" {} +
}
