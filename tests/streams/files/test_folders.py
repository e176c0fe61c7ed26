import pytest

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.folders import files_in


def test_a_folder_stands_for_its_log_and_features_or_for_its_parts(tmp_path):
    def folder(*names):
        root = tmp_path / str(len(list(tmp_path.iterdir())))
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        return [(str(path.relative_to(root)), role) for path, role in files_in(root)]

    assert folder("events.csv.gz", "items.parquet", "notes.txt") == [
        ("items.parquet", "items"),
        ("events.csv.gz", None),
    ]
    parts = ["day=1/part-0-ab.parquet", "day=2/part-0-cd.parquet"]
    assert folder("_SUCCESS", *parts) == [(part, None) for part in parts]
    with pytest.raises(FreshrecallError, match="name the files"):
        folder("ratings.csv", "links.csv")
