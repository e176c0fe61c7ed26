import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.columns import FileOptions
from freshrecall.streams.files.log import Log

EXPECTED = [{"device": "phone", "hour": 9}, None]


def contexts(path, **options):
    with Log() as log:
        log.add_file(path, FileOptions(**options))
        return [context for batch in log.batches() for run in batch for context in run.each_context()]


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("log.csv", "user,item,context.device,Context.Hour\na,x,phone,9\nb,y,,\n", ()),
        ("log.csv", "user;item;Device;hour;other\na;x;phone;9;z\nb;y;;;z\n", ("device", "hour")),
        ("log.jsonl", '{"user":"a","item":"x","context":{"device":"phone","hour":9}}\n{"user":"b","item":"y"}\n', ()),
        (
            "log.jsonl",
            '{"user":"a","item":"x","device":"phone","hour":9}\n{"user":"b","item":"y"}\n',
            ("device", "hour"),
        ),
    ],
)
def test_a_context_is_the_same_in_every_format(tmp_path, name, text, named):
    (tmp_path / name).write_text(text)
    assert contexts(tmp_path / name, context=named) == EXPECTED


def test_a_parquet_column_of_structs_is_a_context(tmp_path):
    pq.write_table(pa.table({"user": ["a", "b"], "item": ["x", "y"], "context": EXPECTED}), tmp_path / "log.parquet")
    assert contexts(tmp_path / "log.parquet") == EXPECTED


def test_a_column_that_is_named_must_be_there(tmp_path):
    (tmp_path / "log.csv").write_text("user,item,device\na,x,phone\n")
    with pytest.raises(FreshrecallError, match="no column `devise`; it has user, item, device"):
        contexts(tmp_path / "log.csv", context=("devise",))
