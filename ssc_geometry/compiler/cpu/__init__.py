"""The back end for the processor at hand, through LLVM."""
