import pytest
import tiny


@pytest.fixture(scope="session")
def babbler(tmp_path_factory):
    """The folder of a tiny random model, called "babbler"."""
    return tiny.save(tmp_path_factory.mktemp("models") / "babbler")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def generate(babbler, here):
    """Run `headentropy generate` on bundled questions, and give its exit status."""
    from headentropy.commands.main import main  # not at the top: the GPU check may run on 3.12

    def run(flags="", models=(babbler,)):
        usual = "--dataset tqa --data bundled --split train --limit 6 --max-new-tokens 12"
        return main(["generate", *models, *f"{usual} --dtype float32 {flags}".split()])

    return run
