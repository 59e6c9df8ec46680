"""The count-readout network in exact arithmetic: `definition` says what, `kernels` do it fast."""
