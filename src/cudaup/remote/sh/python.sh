# shellcheck shell=sh disable=SC2154
# find_python: prints the path of a Python that can run the helpers in remote/py.
find_python() {
    for python in /usr/bin/python3 /usr/libexec/platform-python /usr/bin/python3.? /usr/bin/python3.?? \
        /usr/local/bin/python3 "$state"/store/python-*/bin/python3 "$state/work/bin/python"; do
        [ -x "$python" ] && [ ! -e "${python%/bin/*}.incomplete" ] &&
            "$python" -IBS -c 'import csv, hashlib, json, subprocess; f""' 2>/dev/null </dev/null &&
            echo "$python" && return
    done
    return 1
}
