"""Files that the controller holds for its hosts: its cache, the relay, bundles and tools."""
