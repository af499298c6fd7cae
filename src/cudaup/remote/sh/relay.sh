# shellcheck shell=sh disable=SC2154
# With cuda_relay or cuda_bundle, the caller sets $relay to a proxy's URL with its password,
# $relay_ca to the certificate that it answers under, and $bundled.

# use_relay FOLDER: for this script's own processes, and no file outside FOLDER.
use_relay() {
    [ -n "${relay:-}" ] || return 0
    relay_pem=$1/relay.pem relay_conf=$1/relay.conf
    printf '%s\n' "$relay_ca" >"$relay_pem"
    unset no_proxy NO_PROXY all_proxy ALL_PROXY SSL_CERT_DIR
    for name in http_proxy https_proxy HTTP_PROXY HTTPS_PROXY; do export "$name=$relay"; done
    for name in SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO MAMBA_SSL_VERIFY; do export "$name=$relay_pem"; done
    # Without a proxy of its own, apt takes the variables'.
    printf '%s\n' '#clear Acquire::http;' '#clear Acquire::https;' "Acquire::https::CaInfo \"$relay_pem\";" \
        ${bundled:+'Acquire::Check-Date "false";' 'Acquire::Check-Valid-Until "false";'} >"$relay_conf"
    [ -n "$bundled" ] || return 0
    unset UV_OFFLINE UV_FIND_LINKS UV_INDEX UV_EXTRA_INDEX_URL UV_DEFAULT_INDEX UV_INDEX_URL CONDA_CHANNEL_ALIAS
    export UV_NO_CONFIG=1
}

# The servers that this host's own settings name, without any login.
own_sources() {
    variables=$(grep -rs '^[A-Za-z0-9._-]*$' /etc/dnf/vars | sed -E 's|.*/([a-z_]+):(.*)|s/[$]\1/\2/g|')
    { cat /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/apt/mirrors/* /etc/zypp/repos.d/*.repo \
        /etc/uv/uv.toml ~/.config/uv/uv.toml ~/.condarc
      sed "$variables" /etc/yum.repos.d/*.repo
      { cat /etc/environment; env; } | grep -E '^(export )?(UV_|CONDA_CHANNEL)'
    } | sed 's/^ *#.*//; s|://[^/@ ]*@|://|g' | grep -oE 'https?://[A-Za-z0-9.:_-]+' | sort -u
}
