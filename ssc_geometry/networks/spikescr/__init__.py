"""SpikeSCR, the paper's network: its model, its checkpoints and its two engines."""
