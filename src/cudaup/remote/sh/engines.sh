# shellcheck shell=sh disable=SC2154
# Adds the nvidia runtime to Docker and containerd.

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
