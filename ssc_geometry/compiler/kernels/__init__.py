"""One file for each kind of kernel. Each is written once, and serves every back end."""
