import pytest

from freshrecall.streams.wire.types import WireSettings


@pytest.mark.parametrize(
    ("options", "item"), [({"role": "items"}, "1"), ({"role": "items", "item": "product"}, "Kettle"), ({}, "Kettle")]
)
def test_in_a_declared_catalogue_id_wins_over_a_bare_noun_unless_that_is_chosen(read, options, item):
    assert read("id,product\n1,Kettle\n", **options)[0][0].item == item


def test_a_flag_wins_over_the_settings_and_they_over_the_usual_names(read):
    content = "session_id,user_id,shopper,who,item\nsession,usual,setting,flag,i\n"
    wire = WireSettings(user="shopper")
    assert read(content)[0][0][0] == "usual"
    assert read(content, wire=wire)[0][0][0] == "setting"
    assert read(content, wire=wire, user="who")[0][0][0] == "flag"
