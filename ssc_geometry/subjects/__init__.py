"""A model under audit, behind one protocol."""
