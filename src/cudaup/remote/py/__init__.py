"""Python that runs on a host, with the standard library of 3.6."""
