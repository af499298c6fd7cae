#!/bin/sh
for python in /usr/bin/python3 /usr/libexec/platform-python; do
    [ ! -x $python ] || exec $python -I /var/lib/cudaup/first_boot.py "$@" </dev/null
done
echo '{"state": "failed", "error": "This image has no Python 3."}' | tee /var/lib/cudaup/result.json
exit 1
