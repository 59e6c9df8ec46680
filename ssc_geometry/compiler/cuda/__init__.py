"""The back end for NVIDIA's cards, through NVRTC and the driver. One warp runs one neighbor."""
