"""Compaction's small models, for real."""

import importlib.util

import pytest

from conversations import ToyCounter
from farspan.cli.main import main
from farspan.compaction.recall.passage_index import NOTE, Notes
from farspan.compaction.stages.prose import thinned
from farspan.engine.frontend.auxiliary_models import AuxiliaryModels

REPORT = (
    "So, as you know, we basically spent pretty much the whole of the afternoon looking at the "
    "reason why the nightly job in jobs/nightly_sync.py took 4,512 seconds, and it was not the "
    "network at all, as it happens.\n"
    "ConnectionResetError: the peer has closed the connection before it was all done\n"
    "After that, well, I think that we more or less agreed that somebody should probably go and "
    "raise maxPoolSize to 64 at some point before the release that is planned for next week.\n"
)


def test_thinned_prose_keeps_its_paths_numbers_errors_and_negations():
    model = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"
    tokens, weigh = ToyCounter().text, AuxiliaryModels(None, model).of().weigh
    short = thinned(REPORT, tokens(REPORT) * 3 // 4, tokens, weigh)
    assert short.startswith("[farspan compressed: words")
    assert tokens(short) <= tokens(REPORT) * 3 // 4
    for kept in ("jobs/nightly_sync.py", "4,512", " not ", "maxPoolSize", "64", "network"):
        assert kept in short
    assert REPORT.splitlines()[1] in short.splitlines()
    assert "you know" not in short


def test_an_embedding_model_finds_a_note_by_meaning():
    embed = AuxiliaryModels("sentence-transformers/all-MiniLM-L6-v2", None).of().embed
    notes, query = ["Invoices go out monthly.", "Our beagle is a puppy."], "How old is the dog?"
    assert Notes(notes).search(query, None) == []
    assert [passage.message - NOTE for passage in Notes(notes).search(query, embed)] == [1]


@pytest.mark.parametrize("command", ["serve", "compact"])
def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch, capsys, tmp_path, command):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if "sentence" in name else find(name, *a)
    )
    (tmp_path / "a.json").write_text('[{"role": "user", "content": "Hi."}]')
    assert main([command, str(tmp_path / "a.json"), "--recall-model", "any"]) == 1
    assert "pip install '.[embeddings]'" in capsys.readouterr().err
