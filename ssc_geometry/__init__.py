"""Complete local audits of spiking classifiers: every one-count move, every outcome kept."""

__version__ = "1.0.0"
