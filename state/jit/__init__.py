"""How kernels are compiled and cached, and the vector instructions that they use.

May import: nothing of ours.
"""
