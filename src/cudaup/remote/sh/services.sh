# shellcheck shell=sh disable=SC2154
# systemd's services, their ports and their users.

has_systemd() { [ -d /run/systemd/system ]; }

# enable_services NAME...: those of them that the packages brought, and that nobody has masked.
enable_services() {
    for service; do
        [ "$(systemctl is-enabled "$service" 2>/dev/null)" = disabled ] || continue
        note "service $service"
        systemctl enable "$service"
    done
}

disable_services() { for service; do systemctl disable "$service" || true; done; }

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
