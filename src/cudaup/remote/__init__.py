"""All that runs on a host: POSIX sh in `sh/`, and Python 3.6 or later in `py/`."""
