# shellcheck shell=sh disable=SC2154
# Toolkits, Pythons and environments are each built in a folder of their own in the store, and
# published by a link. So the old one serves until the new one is whole.

# begin_build FOLDER: clears what an interrupted build left.
begin_build() { rm -rf "$1" && mkdir -p "$1"; }

# end_build FOLDER PATTERN...: the survey counts it as built while every pattern matches a file.
end_build() (
    folder=$1 && shift
    sync -f "$folder" 2>/dev/null || sync
    printf '%s\n' "$@" | write "$folder/.complete"
)

# All but what a link, a rollback or a running process still needs.
delete_superseded() {
    linked=$(find "$state/left" "$state/former" -type l -printf '%l/\n' 2>/dev/null || true)
    kept=$(for folder in "$state"/store/*; do
        if echo "$linked" | grep -qF "$folder/" || grep -qsF "$folder/" /proc/[0-9]*/maps; then
            echo "$folder/" && { cat "$folder/.complete" 2>/dev/null || true; }
        fi
    done)
    for folder in "$state"/store/*; do
        echo "$kept" | grep -qF "$folder/" || rm -rf "$folder"
    done
}

# The controller sends micromamba, since a bare host has nothing to download it with.
receive_micromamba() { base64 -d | gunzip | write "$work/bin/micromamba" 755; }

# conda_create FOLDER SPEC...: never with --quiet, which hides the errors too.
conda_create() (
    folder=$1 && shift
    # micromamba writes to the home folder, so it gets one that only has the user's settings.
    mkdir -p "$work/home"
    for file in .condarc .mambarc .netrc; do
        [ ! -e "$HOME/$file" ] || ln -sf "$HOME/$file" "$work/home/"
    done
    export HOME="$work/home" XDG_CACHE_HOME="$work/cache"
    export CONDA_PKGS_DIRS="${CONDA_PKGS_DIRS:-$work/conda/pkgs}"
    export MAMBA_SSL_VERIFY="${MAMBA_SSL_VERIFY:-$SSL_CERT_FILE}"
    [ -z "${CONDA_CHANNEL_ALIAS:-}" ] || export MAMBA_CHANNEL_ALIAS="$CONDA_CHANNEL_ALIAS"
    rm -rf "$folder"
    micromamba create --yes --root-prefix "$work/conda" --prefix "$folder" \
        --override-channels --channel conda-forge "$@"
)

# bootstrap_tool PROGRAM: from conda-forge, for this run only.
bootstrap_tool() {
    [ ! -e "$work/bin/$1" ] || return 0
    conda_create "$work/$1" "$1"
    ln -s "$work/$1/bin/$1" "$work/bin/"
}

use_uv() {
    bootstrap_tool uv
    export UV_CACHE_DIR="${UV_CACHE_DIR:-$work/uv-cache}" UV_PYTHON_DOWNLOADS=never
    export UV_HTTP_TIMEOUT="${UV_HTTP_TIMEOUT:-300}" UV_LINK_MODE="${UV_LINK_MODE:-hardlink}"
}

# begin_environment FOLDER PYTHON. One that was once whole may hold someone's packages, so it is
# repaired in place.
begin_environment() {
    [ -e "$1/.complete" ] || begin_build "$1"
    uv venv --allow-existing --python "$2" "$1"
}

# link_nvrtc FOLDER: cuDNN's wheels for CUDA 11 abort for want of a name that NVRTC's wheel lacks.
link_nvrtc() {
    [ ! -e "$1/cuda_nvrtc/lib/libnvrtc.so.11.2" ] || [ ! -d "$1/cudnn/lib" ] ||
        ln -sf ../../cuda_nvrtc/lib/libnvrtc.so.11.2 "$1/cudnn/lib/libnvrtc.so"
}

# carry_over OLD NEW: packages that someone added to the old environment follow to the new one.
carry_over() {
    [ -e "$2/.complete" ] || uv pip freeze --python "$2" | write "$2/.installed"
    [ -e "$1/.installed" ] && [ "$(readlink "$1")" != "$2" ] || return 0
    # By its folder, since an upgrade of the distro may have taken its Python away.
    uv pip freeze --python "$2" --path "$1"/lib/python3*/site-packages >"$work/notes/frozen"
    awk -F'==| @ ' 'NR == FNR { ours[$1]; next } !($1 in ours)' \
        "$1/.installed" "$work/notes/frozen" | while read -r added; do
        for requirement in "$added" "${added%%==*}"; do
            echo "$requirement" | uv pip install --python "$2" -c "$2/.installed" -r - && continue 2
        done
        die "$added was added to $1 and does not fit the new environment, so the old one stays." \
            "Uninstall it there, then run again."
    done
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
