"""SpikeSCR's exact arithmetic on a CPU."""
