"""The checks, as they run on a host: standard library only, Python 3.6 or later.

`main` decides what runs. Whatever loads an NVIDIA library is a probe: a generator that
`child` runs in a process of its own, and that yields one Result for each check it makes.
"""
