# shellcheck shell=sh disable=SC2154
# Toolkits, Pythons and environments are each built in a folder of their own in the store, and
# activated by a link. A build that was once complete is never built over.

# begin_build FOLDER: clears what an interrupted build left, and nothing else.
begin_build() {
    [ -e "$1.incomplete" ] || ! exists "$1" || die "$1 is in the way. Run again."
    mkdir -p "${1%/*}"
    [ -e "$1.incomplete" ] || : >"$1.incomplete"
    rm -rf "$1"
    mkdir "$1"
}

# end_build FOLDER PATTERN...: the build is whole while it has the files of its manifest, and each
# pattern matches something.
end_build() (
    folder=$1 && shift
    # The downloads reach the disk meanwhile.
    (note_shared && { sync -f "$folder" 2>/dev/null || true; }) &
    unshare_files "$folder"
    wait $!
    find "$folder" ! -type d ! -name '.*manifest*' -printf '%s %P\n' | write "$folder/.manifest"
    share "$folder"
    sync -f "$folder" 2>/dev/null || sync
    # Across NFS, only those who may write to it can tell whether a job holds its lock.
    printf '%s\n' "$@" | write "$folder/.complete" ${group:+664}
    rm "$folder.incomplete"
)

# An environment is staged from when it is built until it is first activated.
stage_build() { : >"$1/.staged"; }
unstage_build() { rm -f "$1/.staged"; }

# reject_build FOLDER: it failed verification. If nobody has had it, the next try starts afresh,
# and without the wheels that it was made of.
reject_build() {
    [ -e "$1/.staged" ] || return 0
    discard "$cache/uv" "$cache/shared"
    write "$1.incomplete" </dev/null
    note_shared
}

# require_unused FOLDER: of packages' files, which the store's helper does not look into.
require_unused() {
    user=$(grep -lsF "$1/" /proc/[0-9]*/maps | cut -d/ -f3 | head -n 1)
    [ -z "$user" ] || die "$1 is in use by process $user. Run again when that has ended."
}

# conda_create FOLDER SPEC...: never with --quiet, which hides the errors too.
conda_create() (
    folder=$1 && shift
    rm -rf "$folder"
    conda_forge create --yes --prefix "$folder" "$@" || exit
    # Unpacked, they are all that a later build needs.
    find "$cache/conda" -type d -exec test -e {}/info/index.json \; -prune -o \
        -type f \( -name '*.conda' -o -name '*.tar.bz2' \) -exec rm {} + 2>/dev/null || true
)

# conda_forge COMMAND ARGUMENT...
conda_forge() (
    # micromamba writes to the home folder, so it gets one that only has the user's settings.
    mkdir -p "$work/home"
    for file in .condarc .mambarc .netrc; do
        [ ! -e "$HOME/$file" ] || ln -sf "$HOME/$file" "$work/home/"
    done
    export HOME="$work/home" XDG_CACHE_HOME="$work/cache"
    # Nothing is shared with a cache that is not cudaup's to guard.
    [ -z "${CONDA_PKGS_DIRS:-}" ] || export MAMBA_ALWAYS_COPY=true
    export CONDA_PKGS_DIRS="${CONDA_PKGS_DIRS:-$cache/conda/$(id -u)}"
    export MAMBA_SSL_VERIFY="${MAMBA_SSL_VERIFY:-$SSL_CERT_FILE}"
    [ -z "${CONDA_CHANNEL_ALIAS:-}" ] || export MAMBA_CHANNEL_ALIAS="$CONDA_CHANNEL_ALIAS"
    check_cache
    command=$1 && shift
    micromamba "$command" --root-prefix "$work/conda" --override-channels --channel conda-forge "$@"
)

use_uv() {
    check_cache
    export UV_CACHE_DIR="${UV_CACHE_DIR:-$cache/uv/$(id -u)}" UV_PYTHON_DOWNLOADS=never
    export UV_HTTP_TIMEOUT="${UV_HTTP_TIMEOUT:-300}" UV_LINK_MODE=copy
    [ "${UV_CACHE_DIR%/*}" != "$cache/uv" ] || UV_LINK_MODE=hardlink
}

# note_versions FILE UV-ARGUMENT...: a dry run. With its answer, the install reads the index's pages
# all at once, and not one level of dependencies after another.
note_versions() (
    file=$1 && shift
    status=0 && uv pip install "$@" >"$file.log" 2>&1 || status=$?
    cat "$file.log"
    sed -n 's/^ + \([^ ]*==[^ ]*\)$/\1/p' "$file.log" >"$file"
    exit $status
)

use_git() { has git || bootstrap_tool git; }

# note_packages FOLDER: what is in the environment before anyone adds to it.
note_packages() {
    uv pip freeze --python "$1" >"$1/.installed"
    # uv leaves it writable for everyone.
    [ ! -e "$1/.lock" ] || chmod go-w "$1/.lock"
}

# link_nvrtc FOLDER: cuDNN's wheels for CUDA 11 abort for want of a name that NVRTC's wheel lacks.
link_nvrtc() {
    [ ! -e "$1/cuda_nvrtc/lib/libnvrtc.so.11.2" ] || [ ! -d "$1/cudnn/lib" ] ||
        ln -sf ../../cuda_nvrtc/lib/libnvrtc.so.11.2 "$1/cudnn/lib/libnvrtc.so"
}

# carry_over OLD NEW PATTERN UV-ARGUMENT...
carry_over() {
    run_python store foreign "$1" >"$work/notes/foreign"
    UV_LINK_MODE=copy run_python carry_over "$@" <"$work/notes/foreign"
}

# conda_home FOLDER: gives the conda environment in FOLDER/conda a toolkit's usual layout.
conda_home() (
    cd "$1" || exit
    mkdir -p bin lib64
    target=$(find conda/targets -mindepth 1 -maxdepth 1 2>/dev/null || true)
    if [ -n "$target" ]; then
        # conda keeps cuDNN apart from the folders that nvcc searches.
        find "$1/conda/include" -name 'cudnn*.h' -exec ln -sft "$target/include" {} +
        find "$1/conda/lib" -maxdepth 1 -name 'libcudnn*' -exec ln -sft "$target/lib" {} +
        ln -s "$target/include" conda/nvvm .
        ln -s "../$target/lib/stubs" lib64/
        for tool in ptxas nvlink fatbinary bin2c cuobjdump nvdisasm; do
            [ ! -e "conda/bin/$tool" ] || ln -s "../conda/bin/$tool" bin/
        done
    else
        mkdir -p nvvm/libdevice
        ln -s conda/include .
        find "$1/conda" -name 'libdevice*.bc' -exec ln -sft nvvm/libdevice {} +
    fi
    find "$1/conda/lib" -maxdepth 1 -name 'lib[cn][uvp]*' -exec ln -st lib64 {} +
)

# pin_installed FOLDER: constraints that keep every package of the index as it is.
pin_installed() { sed -n '/^[^ ]*==/p' "$1/.installed" >"$1/.pinned"; }

# pin_stack FOLDER PATTERN: adds the installed packages of these names to the constraints.
pin_stack() { sed -En "/^($2)==/p" "$1/.installed" >>"$1/constraints.txt"; }

# check_out FOLDER URL REVISION: a repository, from which a package is installed as editable.
check_out() {
    git clone --quiet --no-checkout -- "$2" "$1"
    git -C "$1" checkout --quiet "$3" --
    git -C "$1" submodule --quiet update --init --recursive
}

# extend_activate FOLDER: with lines from stdin, which may set $_cudaup_undo for `deactivate` to run.
extend_activate() {
    # shellcheck disable=SC2016
    sed -i 's/^deactivate *() *{$/&\n    eval "${_cudaup_undo-}"; unset _cudaup_undo/' "$1/bin/activate"
    cat >>"$1/bin/activate"
}

# claim_package SITE NAME VERSION: installers take it for installed, though its files are another's.
claim_package() {
    mkdir "$1/$2-$3.dist-info"
    printf 'Metadata-Version: 2.1\nName: %s\nVersion: %s\n' "$2" "$3" >"$1/$2-$3.dist-info/METADATA"
    printf '%s,,\n' "$2-$3.dist-info/METADATA" "$2-$3.dist-info/RECORD" >"$1/$2-$3.dist-info/RECORD"
}

# link_programs FROM TO: those that TO has no other of, and that are no part of FROM's Python.
link_programs() {
    for program in "$1"/*; do
        case ${program##*/} in python* | pip* | pydoc* | idle* | 2to3*) continue ;; esac
        exists "$2/${program##*/}" || ln -s "$program" "$2/"
    done
}

# receive_source FOLDER PYTHON: unpacks the tar file that is on stdin, gzipped and in base64.
receive_source() {
    mkdir -p "$1"
    base64 -d >"$1.tar.gz"
    "$2" -IBS -W ignore -m tarfile -e "$1.tar.gz" "$1"
    rm "$1.tar.gz"
}

# copy_source OLD NEW: without the objects of the earlier build.
copy_source() {
    [ -d "$1" ] || die "$1 is gone, and its original has changed. Run apply with cuda_project."
    mkdir -p "${2%/*}"
    cp -a "$1" "$2"
    rm -rf "$2/build"
}
