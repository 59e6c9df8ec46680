"""Event files, binning, the cochlea, panels, neighborhoods and downloads."""
