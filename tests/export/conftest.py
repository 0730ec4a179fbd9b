import pytest

from tests.export.examples import STRICT, call


@pytest.fixture
def build(cli, tmp_path):
    def export_and_make(model, *flags, folder="out"):
        outcome = cli("export", model, tmp_path / folder, *flags)
        assert outcome.code == 0, outcome.err
        made = call("make", "-C", tmp_path / folder, f"CFLAGS={STRICT}")
        assert (made.returncode, made.stderr) == (0, "")
        return tmp_path / folder

    return export_and_make
