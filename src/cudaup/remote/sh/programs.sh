# shellcheck shell=sh disable=SC2154
# The host's programs that need care, for the facts and the steps alike.

# Debian's rpm answers even a query by making a database in the home folder.
if [ -e /etc/debian_version ] && [ ! -d "$(rpm -E %_dbpath 2>/dev/null)" ]; then rpm() { return 1; }; fi

# Debian's minimal Python lacks json. Finding the modules takes a third of the time to import them.
PYTHON_PROBE='from importlib.machinery import PathFinder as P
assert all(map(P.find_spec, f"csv hashlib json subprocess".split()))'

# find_python: prints the path of a Python that can run the helpers in remote/py.
find_python() {
    for python in /usr/bin/python3 /usr/libexec/platform-python /usr/bin/python3.? /usr/bin/python3.?? \
        /usr/local/bin/python3 "$state"/store/python-*/bin/python3 "$state/work/bin/python"; do
        [ -x "$python" ] && [ ! -e "${python%/bin/*}.incomplete" ] &&
            "$python" -IBS -c "$PYTHON_PROBE" 2>/dev/null </dev/null &&
            echo "$python" && return
    done
    return 1
}
