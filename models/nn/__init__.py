"""The arithmetic that the models share: vectors, networks, embeddings, optimisers, top-k and random draws.

May import: state.
"""
