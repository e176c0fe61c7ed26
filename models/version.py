"""Which model this build is."""

# Raise it with any change that makes the same records give another state, if only in the last bit. Workers of two
# versions never apply one journal side by side: `streams` hands the state over from one version to the next.
MODEL_VERSION = 2
