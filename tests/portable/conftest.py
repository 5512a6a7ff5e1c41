import json

import pytest

import probing
from tests.support.chat_models import labelled_conversations, save_chat_model


@pytest.fixture(scope="session")
def conversations():
    return labelled_conversations()


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    return save_chat_model(tmp_path_factory.mktemp("chat-model"))


@pytest.fixture(scope="session")
def chat_run(chat_model, conversations, tmp_path_factory):
    """A token probe with a threshold, at each layer."""
    folder = tmp_path_factory.mktemp("chat-run")
    file = folder / "messages.jsonl"
    file.write_text("\n".join(map(json.dumps, conversations)))
    settings = {"head": "logistic", "pooler": "tokens", "head.fpr": 0.1, "head.C": 1}
    settings |= {"precision": "32", "output_dir": str(folder)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROBING_CACHE", str(folder / "cache"))
        return probing.run_probe(chat_model, data=file, settings=settings)
