"""What each kind of event means, in our own spelling and in those of trackers and public logs."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from functools import lru_cache

DEFAULT_WEIGHTS = {"click": 1.0, "view": 1.0, "like": 2.0, "bookmark": 2.0, "cart": 2.0, "purchase": 3.0}
IMPRESSION, DISLIKE, RETRACT, SEEN, IGNORE = NOT_POSITIVE = ("impression", "dislike", "retract", "seen", "ignore")
OTHER = "other"  # any other positive kind
MORE = "(further kinds)"  # stands for those beyond the most that are counted apart
# What a history tells apart, from the weakest up. An entry keeps the strongest kind that it has had.
HISTORY_KINDS = (SEEN, "click", "view", OTHER, "bookmark", "like", "cart", "purchase")

# Without case, spaces or punctuation. They are from GA4, Segment, Snowplow, schema.org and the public shop logs.
_SPELLINGS = {
    "click": "clicks clicked clk selectitem selectcontent productclicked productclick itemclick listclick "
    "rate rating rated review productreviewed",
    "view": (
        "views viewed pv ipv pageview viewitem viewproduct productviewed productview itemview detail detailview "
        "productdetail viewcontent viewaction"
    ),
    "like": "likes liked thumbsup thumbup upvote love loved likeaction productshared share shared",
    "bookmark": (
        "bookmarked fav favorite favourite favorited favourited addtofavorites addtofavourites wishlist addtowishlist "
        "productaddedtowishlist save saved collect bookmarkaction"
    ),
    "cart": (
        "carts add addcart addtocart addedtocart addtobasket addtobag atc basket productadded "
        "wishlistproductaddedtocart checkout begincheckout checkoutstarted initiatecheckout"
    ),
    "purchase": (
        "purchases purchased buy bought order orders ordered transaction transactionitem ordercompleted "
        "completedorder ecommercepurchase inapppurchase alipay buyaction"
    ),
    IMPRESSION: (
        "impressions shown exposure viewitemlist viewsearchresults viewpromotion productlistviewed productlistfiltered "
        "promotionviewed productimpression listview promoview"
    ),
    DISLIKE: "dislikes disliked thumbsdown thumbdown downvote notinterested hate dislikeaction",
    RETRACT: (
        "retracted remove removefromcart removedfromcart removefrombasket removefrombag removecart productremoved "
        "refund refunded orderrefunded return returned orderreturned productreturned cancel cancelled canceled "
        "ordercancelled ordercanceled unlike unfavorite unfavourite unsave removefromwishlist "
        "productremovedfromwishlist"
    ),
    SEEN: "markseen markasseen alreadyseen owned",
    IGNORE: (
        "ignored viewcart cartviewed addshippinginfo addpaymentinfo paymentinfoentered checkoutstep checkoutstepviewed "
        "checkoutstepcompleted orderupdated pageping sessionstart firstvisit userengagement"
    ),
}
_MEANINGS = {spelling: meaning for meaning, others in _SPELLINGS.items() for spelling in (meaning, *others.split())}
_PUNCTUATION = re.compile(r"[\W_]+")


@lru_cache(maxsize=4096)
def _usual_meaning(kind: str) -> str:
    return _MEANINGS.get(_PUNCTUATION.sub("", kind), OTHER)


def meaning_of(kind: str, weighed: Container[str]) -> str:
    """One of DEFAULT_WEIGHTS or NOT_POSITIVE, or else OTHER. Kinds are in lower case.

    A kind that the settings have `weighed` is positive, unless it is `impression` or `dislike` itself.
    """
    meaning = _usual_meaning(kind)
    return OTHER if meaning in NOT_POSITIVE and kind in weighed and kind not in (IMPRESSION, DISLIKE) else meaning


def weight_of_kind(kind: str, weights: Mapping[str, float]) -> float:
    """For a positive kind. `weights` are those of the settings."""
    meaning = meaning_of(kind, weights)
    return weights.get(kind) or weights.get(meaning) or DEFAULT_WEIGHTS.get(meaning, 1.0)


def how_taken(kind: str, weights: Mapping[str, float]) -> str:
    """For people: `purchase, weight 3`, or `retract`."""
    meaning = meaning_of(kind, weights)
    if meaning in NOT_POSITIVE or kind == MORE:
        return "various" if kind == MORE else meaning
    name = meaning if meaning != OTHER else "positive" if kind in weights else "unknown, so positive"
    return f"{name}, weight {weight_of_kind(kind, weights):g}"
