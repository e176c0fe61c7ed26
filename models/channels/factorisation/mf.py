"""Matrix factorisation for implicit feedback, in the form of SVD++ (Koren 2008). It reads no features and no context.

    score = b(item) + <p(user) + weighted sum of q(the user's items), q(item)>

That is the factorisation machine over ids alone, and it is trained in the same way.
"""

from __future__ import annotations

from freshrecall.models.channels.factorisation.machine import FactorisationMachine


class MF(FactorisationMachine):
    """Its config has no weights for features."""
