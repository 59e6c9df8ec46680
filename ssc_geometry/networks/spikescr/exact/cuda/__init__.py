"""SpikeSCR's exact arithmetic on a GPU."""
