#!/bin/sh
# Written by cudaup, which will overwrite changes. apt runs it after each update of its lists.
#
# hold-kernel PIN COPY FLAVOUR...: a new kernel waits while its signed module needs a newer driver
# than the one that cudaup holds. `cudaup apply --update` takes both.
pin=$1 copy=$2 && shift 2
: | tee "$pin" >"$copy"
modules=$(dpkg-query -Wf '${db:Status-Abbrev} ${Package}\n' 'linux-modules-nvidia-*' |
    awk '$1 == "ii" && $2 !~ /-[0-9]+\.[0-9]+\.[0-9]+-/ { print $2 }')
# shellcheck disable=SC2086
! apt-get install --simulate $modules >/dev/null 2>&1 || exit 0
for flavour; do
    dpkg-query -Wf 'Package: ${Package}\nPin: version ${Version}\nPin-Priority: 1001\n\n' \
        "linux-image-$flavour" "linux-headers-$flavour" "linux-$flavour" 2>/dev/null |
        awk -v RS= -v ORS='\n\n' '/version [0-9]/'
done | tee "$pin" >"$copy"
