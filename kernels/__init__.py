"""The CUDA sources, shipped as package data and compiled on first use."""
