# shellcheck shell=sh disable=SC2154
# What the components need on a host.

# download_deb URL NAME GLOB: after get_key. The key signs Release, which has the index's hash,
# which has the package's. It ends up as $work/downloads/NAME.deb.
download_deb() (
    [ ! -e "$work/downloads/$2.deb" ] || exit 0
    index=$work/notes/index-$(echo "$1" | cksum | cut -d' ' -f1)
    if [ ! -e "$index/Packages" ]; then
        mkdir -p "$index"
        for file in Release Release.gpg Packages.gz; do fetch "$1/$file" "$index/$file"; done
        PATH=$PATH:$work/gnupg/bin gpgv --homedir "$index" --keyring "$key.gpg" \
            "$index/Release.gpg" "$index/Release" &&
            grep -q "^ *$(sha256sum <"$index/Packages.gz" | cut -c1-64) " "$index/Release" ||
            die "The index at $1 is not signed by NVIDIA's key, so it was not used."
        gunzip "$index/Packages.gz"
    fi
    found=$(run_python deb newest "$2" "$3" <"$index/Packages")
    [ -n "$found" ] || die "$1 does not offer $2 at version $3."
    file=${found#* }
    download "$1/${file#./}" "${found%% *}"
    mv "$work/downloads/${file##*/}" "$work/downloads/$2.deb"
)

# unpack_debs FOLDER NAME...: their shared libraries go to lib64, and their headers to include.
unpack_debs() (
    cd "$1" && shift && mkdir tree lib64 || exit
    for name; do
        run_python deb data "$work/downloads/$name.deb" >data.tar
        tar -xf data.tar -C tree --no-same-owner
    done
    find tree \( -name 'lib*.so' -o -name 'lib*.so.*' \) ! -path '*/stubs/*' -exec mv -t lib64 {} +
    for headers in tree/usr/include/*-linux-gnu tree/usr/include; do
        [ ! -d "$headers" ] || [ -d include ] || mv "$headers" include
    done
    for soname in lib64/lib*.so.? lib64/lib*.so.??; do
        [ ! -e "$soname" ] || ln -sf "${soname##*/}" "${soname%.*}"
    done
    rm -r tree data.tar
)

# link_libraries FOLDER INTO
link_libraries() { find "$1/" -name 'lib*.so.*.*' -exec ln -sft "$2" {} +; }

# bundled ARCHIVE FOLDER FORMAT NAME...: the package files in that folder of a download which the
# host needs: those named that it lacks, and newer versions of any that it has.
bundled() (
    archive=$1 folder=$2 format=$3 && shift 3
    if [ ! -d "$work/notes/$folder" ]; then
        tar -xf "$work/downloads/$archive" -C "$work/notes" --no-same-owner "$folder" || exit
    fi
    present=$(installed | sed 's/:[^ ]* / /; s/ [0-9]*:/ /') seen=
    for file in $(find "$work/notes/$folder" -name "*.$format" | sort); do
        case $format in
            deb) fields=$(dpkg-deb -W "$file" | tr '\t' ' ') ;;
            rpm) fields=$(rpm -qp --nosignature --qf '%{NAME} %{VERSION}-%{RELEASE}.%{ARCH}' "$file") ;;
        esac
        name=${fields% *} seen="$seen ${fields% *}"
        old=$(echo "$present" | awk -v name="$name" '$1 == name { print $2; exit }')
        if [ -z "$old" ]; then
            case " $* " in *" $name "*) unless_preflight note "wanted $name" && echo "$file" ;; esac
        elif [ "$(printf '%s\n' "$old" "${fields#* }" | sort -V | tail -n 1)" != "$old" ]; then
            # apt takes a file that it is given for the user's own wanted.
            ! grep -qsE "^package $name(:.*)?\$" "$state/record" || unless_preflight note "wanted $name"
            echo "$file"
        fi
    done
    for name; do
        case "$seen " in *" $name "*) ;; *) die "$archive has no package $name in $folder." ;; esac
    done
)

require_systemd() {
    has_systemd || die "A component needs a service, and systemd is not running." \
        "Under WSL, set systemd=true in the [boot] section of /etc/wsl.conf and restart the distro."
}

start_service() {
    systemctl daemon-reload
    systemctl restart "$1" || { journalctl --no-pager -n 20 -o cat -u "$1" && return 1; }
}

restart_running() { for service; do systemctl try-restart "$service" 2>/dev/null || true; done; }
stop_services() { for service; do ! has_systemd || systemctl stop "$service" || true; done; }

# listening PORT [ADDRESS]: /proc/net has both in hexadecimal, and state 0A for a listener.
listening() {
    grep -qsE "^ *[0-9]+: ${2:-[0-9A-F]+}:$(printf %04X "$1") [^ ]+ 0A " /proc/net/tcp /proc/net/tcp6
}

# require_port PORT SERVICE
require_port() {
    ! listening "$1" || systemctl is-active --quiet "$2" ||
        die "Another program listens on port $1, which $2 needs. Stop it, then run again."
}

wait_for_port() {
    for _ in $(seq 600); do
        if listening "$1" 0100007F; then return 0; fi
        systemctl is-active --quiet "$2" || break
        sleep 0.5
    done
    journalctl --no-pager -n 20 -o cat -u "$2"
    fail "The service $2 did not start."
}

# add_user NAME: for a service. Its home is private, and outlives it.
add_user() {
    if ! id "$1" >/dev/null 2>&1; then
        note "user $1"
        useradd --system --user-group --home-dir "/var/lib/$1" --shell /sbin/nologin "$1"
    fi
    mkdir -p "/var/lib/$1"
    chmod 700 "/var/lib/$1"
    [ "$(stat -c %U "/var/lib/$1")" = "$1" ] || chown -hR "$1:" "/var/lib/$1"
}

# The next user to get its number must not get its files.
remove_user() {
    home=/var/lib/$1
    rm -f "$home/token"
    rmdir "$home/notebooks" 2>/dev/null || true
    if [ -n "$(ls "$home" 2>/dev/null)" ]; then
        chown -hR root: "$home"
        remark "Left $home, which has notebooks or other files of yours."
    else
        rm -rf "$home"
    fi
    ! id "$1" >/dev/null 2>&1 || userdel "$1"
    ! getent group "$1" >/dev/null || groupdel "$1"
}

reload_units() { ! has_systemd || systemctl daemon-reload; }

note_engine() { for name; do unless_preflight note "engine $name"; done; }

# Root's own Docker context may point at another machine.
local_docker() { timeout 60 docker --host unix:///var/run/docker.sock "$@"; }

# spare_engine_in_use PACKAGE...: purging Docker would delete its volumes.
spare_engine_in_use() {
    holdings=$({
        local_docker ps -aq; local_docker images -q; local_docker volume ls -q
        find /var/lib/docker/containers /var/lib/docker/volumes -mindepth 1 -type d
        grep -lx conmon /proc/[0-9]*/comm
    } 2>/dev/null || true)
    [ -n "$holdings" ] || return 0
    for name; do forget "package $name" && forget "wanted $name"; done
    remark "Left $*, which now holds containers, images or volumes."
}

configure_docker() (
    path=$(readlink -m /etc/docker/daemon.json) merged=$work/notes/daemon.json
    case $path in /etc/*) ;; *) die "/etc/docker/daemon.json is a link to $path, outside /etc." ;; esac
    (umask 077 && run_python docker_settings "$path" >"$merged") || exit
    [ -s "$merged" ] || exit 0
    pid=$(systemctl show -p MainPID docker 2>/dev/null || true)
    flags=$(tr '\0' ' ' <"/proc/${pid#*=}/cmdline" || true) 2>/dev/null
    case $flags in *--config-file?/etc/docker/daemon.json*) ;; *--config-file*)
        die "Docker is started with a --config-file of its own, and would ignore $path." ;;
    esac
    # Docker has had this option since 23.
    if dockerd --help 2>/dev/null | grep -q -e --validate; then
        verdict=$(dockerd --validate --config-file "$merged" 2>&1) ||
            die "Docker does not accept $path (${verdict##*"$merged": }), so it was left alone."
    else
        case $flags in *--add-runtime*)
            die "Docker is started with --add-runtime, and may refuse runtimes in $path as well." \
                "Move that setting into the file, then run again." ;;
        esac
    fi
    [ -z "$in_preflight" ] || exit 0
    # It can hold a proxy's password, guarded only by its folder.
    for copies in "$state/original" "$state/last-written" "$undo/files"; do
        mkdir -p "$copies${path%/*}" && chmod 700 "$copies${path%/*}"
    done
    track_shared "$path"
    put "$path" "$(stat -c %a "$path" 2>/dev/null)" <"$merged"
)

start_docker() {
    reload_docker
    systemctl enable --now docker
}

# A reload adds the runtime. Docker 25 to 28.1 needs a restart as well, to take CDI's device names.
reload_docker() {
    systemctl is-active --quiet docker || return 0
    if ! running=$(local_docker ps -q) || [ -n "$running" ]; then
        systemctl reload docker
        remark "Docker has running containers, so it was reloaded and not restarted."
    elif ! systemctl restart docker; then
        journalctl --no-pager -n 20 -o cat -u docker
        snapshot_written
        restore "$(readlink -m /etc/docker/daemon.json)" "$undo/files"
        systemctl reset-failed docker && systemctl restart docker
        die "Docker did not start with the nvidia runtime, so its previous settings are back."
    fi
}

require_sound_containerd() {
    verdict=$(containerd config dump 2>&1 >/dev/null) ||
        die "/etc/containerd/config.toml is malformed ($verdict), and was left alone."
}

configure_containerd() {
    track_shared /etc/containerd/config.toml
    track /etc/containerd/conf.d/99-nvidia.toml
    nvidia-ctk runtime configure --runtime=containerd --cdi.enabled
    systemctl is-active --quiet containerd || return 0
    if grep -qs '^containerd-shim' /proc/[0-9]*/comm; then
        remark "containerd has running tasks. It takes up the nvidia runtime at its next start."
    else
        systemctl restart containerd
    fi
}
