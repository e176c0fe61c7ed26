import argparse
from pathlib import Path

import pytest

from freshrecall.models.records import RequestError
from freshrecall.models.settings import Profile
from freshrecall.ops.config.settings import Settings, add_settings_arguments, load_settings, settings_from
from freshrecall.state.errors import FreshrecallError
from tests.ops.config import settings_page


def load(*argv, **environ):
    parser = argparse.ArgumentParser()
    add_settings_arguments(parser)
    return load_settings(parser.parse_args(argv), environ)


@pytest.fixture
def toml(tmp_path):
    def write(text, encoding="utf-8"):
        Path(tmp_path, "settings.toml").write_text(text, encoding=encoding)
        return str(tmp_path / "settings.toml")

    return write


def test_no_source_gives_the_defaults():
    assert load() == Settings()
    assert load().profile() == Profile()


def test_flags_beat_the_environment_which_beats_the_file(toml):
    config = toml('[kafka]\nbrokers = "file:1"\nprefix = "file"\npartitions = 3\n', encoding="utf-8-sig")
    kafka = load(
        "--config", config, "--prefix", "flag", FRESHRECALL_KAFKA_PREFIX="env", FRESHRECALL_KAFKA_BROKERS="a:1,b:2"
    ).kafka
    assert (kafka.brokers, kafka.prefix, kafka.partitions) == ("a:1,b:2", "flag", 3)
    assert load(FRESHRECALL_CONFIG=config).kafka.prefix == "file"


def test_the_fixed_flags_reach_their_settings():
    settings = load("--data-dir", "007", "--http", "[::1]:80", "--channels", "itemcf, mf", "--peer", "a", "--peer", "b")
    assert settings.worker.data_dir == "007"
    assert settings.worker.peers == ("a", "b")
    assert settings.http.listen == "[::1]:80"
    assert settings.model.channels == ("itemcf", "mf")
    assert load("--channels", "mf").model.channels == load(FRESHRECALL_CHANNELS='["mf"]').model.channels == ("mf",)


def test_text_takes_the_type_of_its_setting():
    settings = load(
        "--set=model.logq=off",
        "--set=model.weights={like=4}",
        "--set=model.weights.share=2.5",
        "--set=fields.user=userId,anonymousId",
        "--set=kafka.topics.candidates.b=arm-b",
        FRESHRECALL_PROFILES_HOME_PAGE_MAX_PER_CATEGORY="3",
        FRESHRECALL_PROFILES_HOME_PAGE_CATEGORY_FEATURE="Product Type",
        FRESHRECALL_KAFKA_PASSWORD="[1,2]",
        FRESHRECALL_MILVUS_TOKEN="123456",
        FRESHRECALL_HTTP_TOKEN="",
    )
    assert settings.model.logq is False
    assert settings.model.weights == {"like": 4, "share": 2.5}
    assert settings.fields.user == ("userId", "anonymousId")
    assert settings.kafka.topics == {"candidates.b": "arm-b"}
    assert settings.profile("home_page").max_per_category == 3
    assert settings.profile("home_page").category_feature == "product_type"
    assert (settings.kafka.password, settings.milvus.token, settings.http.token) == ("[1,2]", "123456", None)


def test_a_file_may_hold_dotted_names_and_empty_profiles(toml):
    settings = load("--config", toml('[profiles.b]\n[kafka.topics]\ncandidates.b = "arm-b"\n'))
    assert settings.kafka.topics == {"candidates.b": "arm-b"}
    assert list(settings.all_profiles()) == ["default", "b"]
    with pytest.raises(RequestError, match="no profile 'c'; choose from default, b"):
        settings.profile("c")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\nchanels = []", r"no setting `model.chanels`; did you mean `model.channels`"),
        ('brokers = "a:1"', r"did you mean `kafka.brokers`"),
        ("[model]\nk = 5", r"did you mean `profiles.NAME.k`"),
        ("[zebra]", "choose from model, profiles"),
        ('[model]\nchannels = ["item_cf"]', "invalid choice 'item_cf'; choose from itemcf, usercf"),
        ("[profiles.a]\nk = 0", r"`profiles.a.k`: expected `int` >= 1"),
        ("[model]\nsubsample = nan", "model.subsample"),
        ("model = 3", "expected a table"),
        ("[model.seed]\nx = 1", "model.seed"),
        ("[profiles.'a b']", "only letters"),
        ('[profiles.a]\nchannels = ["ffm"]', "ffm, which is not in `model.channels`"),
        ("[profiles.a]\nk = 2\nquotas = {itemcf = 3}", "more than its k"),
        ("[profiles.a]\nquotas = {itemfc = 3}", "itemfc"),
        ("[model", r"not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_with_advice(toml, text, message):
    with pytest.raises(FreshrecallError, match=message):
        load("--config", toml(text))


def test_an_unknown_variable_is_refused_unless_it_is_someone_elses():
    with pytest.raises(FreshrecallError, match="did you mean FRESHRECALL_KAFKA_BROKERS"):
        load(FRESHRECALL_KAFKA_BROKER="a:1")
    others = {
        "FRESHRECALL_TEST_BROKERS": "a:1",
        "FRESHRECALL_SERVICE_HOST": "10.0.0.1",
        "FRESHRECALL_PORT_8080_TCP_ADDR": "10.0.0.1",
        "FRESHRECALL_MILVUS_PORT": "tcp://10.0.0.1:19530",
    }
    assert load(**others) == Settings()


def test_secrets_are_listed_and_never_printed():
    settings = settings_from(
        {"kafka.password": "hunter2", "http": {"token": "t" * 20}, "worker.peers": ["http://me:swordfish@peer"]}
    )
    assert settings.secrets() == ["t" * 20, "swordfish", "hunter2"]
    assert not any(secret in repr(settings) for secret in settings.secrets())
    for mistake in ("kafka.pasword=hunter2", "kafka.password hunter2", "kafka.partitions=hunter2"):
        with pytest.raises(FreshrecallError) as refusal:
            load("--set", mistake)
        assert "hunter2" not in str(refusal.value)


def test_the_manual_lists_every_setting_as_it_is_and_its_example_loads(toml):
    text = settings_page.PAGE.read_text()
    assert text == settings_page.page(), "run `python -m tests.ops.config.settings_page`"
    example = text.partition("```toml\n")[2].partition("```")[0]
    assert load("--config", toml(example)).profile("groceries").max_per_category == 5


def test_a_channels_settings_come_from_every_source_and_its_defaults_are_left_out(tmp_path):
    (tmp_path / "a.toml").write_text("[model.itemcf]\nwindow = 6\nshrink = 6\n\n[model.content]\nseeds = 12\n")
    args = argparse.Namespace(config=tmp_path / "a.toml", set=["model.itemcf.damping=0.5"])
    settings = load_settings(args, {"FRESHRECALL_MODEL_TWO_TOWER_LEARNING_RATE": "0.1"})
    expected = {"itemcf": {"window": 6, "damping": 0.5}, "two_tower": {"learning_rate": 0.1}}
    assert settings.model.channel_configs == expected
    assert settings_from(settings.as_table()) == settings


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.itemcf.windw", 3, "did you mean `model.itemcf.window`"),
        ("model.itemcf.window", 25, "`model.itemcf.window`: expected `int` <= 24"),
        ("model.itemfc.window", 3, "did you mean `model.itemcf`"),
        ("model.channel_configs", {}, "there is no setting"),
    ],
)
def test_a_wrong_setting_of_a_channel_is_named(key, value, message):
    with pytest.raises(FreshrecallError, match=message):
        settings_from({key: value})
