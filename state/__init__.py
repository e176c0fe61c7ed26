"""What a model is made of and kept in: compiled kernels, tables of arrays, and their storage. Knows no model.

May import: nothing of ours.
"""
