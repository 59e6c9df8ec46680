"""The count-readout network. `definition` says what it computes exactly; `kernels` are quick."""
