import json
import subprocess
import sys
from dataclasses import replace

import pytest
from made_up_study import add_trials, made_up_study

from ktgraph.analysis.narrowing import Analyst, analyze, narrow, round_name, undo
from ktgraph.graph.nodes import Network
from ktgraph.space.named import load_space
from ktgraph.store.folders import locked
from ktgraph.store.manifests import RunManifest
from ktgraph.store.records import Trial
from ktgraph.store.winners import replacing_winner
from ktgraph.utils.errors import InputError

WATCHED = """
import sys
from ktgraph.cli import main
try:
    main()
finally:
    assert "torch" not in sys.modules
"""


@pytest.fixture
def study(tmp_path):
    return made_up_study(tmp_path / "study", 300)


def ktgraph(*arguments, status=0) -> str:
    """Runs a command, which must not load torch."""
    done = subprocess.run(
        [sys.executable, "-c", WATCHED, *map(str, arguments)], capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done.stderr if status else done.stdout


def test_following_the_suggestions_moves_the_edf_left(tmp_path):
    study = made_up_study(tmp_path, 1000)
    for _ in range(2):
        narrow(study, auto=True)
        add_trials(study, 400)
    rounds = analyze(study).to_dict()["rounds"]
    assert [round["keep"] for round in rounds] == [[], ["aux.model=wrn28_2"], ["label-to-aux.gate=through"]]
    assert rounds[0]["median_error"] > rounds[1]["median_error"] > rounds[2]["median_error"]


def test_a_new_round_has_its_parents_limits_and_no_draws(study):
    round = narrow(str(study.folder), {"aux.model": ["wrn28_2"]})
    assert (round.name, round.parent, round.trials, round.seconds, round.result) == ("B", "A", 300, 0, None)
    analysis = analyze(study)
    assert (analysis.sample.n, analysis.suggestions) == (0, [])
    assert analysis.more_draws == f"ktgraph search --out {study.folder}"


def test_undo_keeps_the_trials_and_does_not_reuse_the_name(study):
    narrow(study, "aux.model=wrn28_2")
    add_trials(study, 10)
    assert undo(study).name == "A"
    assert len(study.trials()) == 310
    assert narrow(study, "aux.model=resnet32").parent == "A"
    assert [round.name for round, _ in analyze(study).rounds] == ["A", "C"]
    undo(study)
    with pytest.raises(InputError, match="nothing to undo"):
        undo(study)


def test_undo_brings_back_each_earlier_winner(study):
    def finish(round):
        with study.records() as records:
            records.save_round(replace(round, result=study.result | {"round": round.name}))
        with replacing_winner(study.folder) as folder:
            RunManifest(**dict(study.manifest), graph_key="", round=round.name).write(folder)

    finish(study.rounds[0])
    finish(narrow(study, "aux.model=wrn28_2"))
    finish(narrow(study, "label-to-aux.gate=through"))
    narrow(study, "label-to-target.gate=through")
    for winner in "CBA":
        undo(study)
        assert RunManifest.read(study.folder / "best").round == winner
    assert sorted(path.name for path in (study.folder / "earlier").iterdir()) == ["B", "C"]


def test_a_space_that_is_covered_asks_for_no_more_draws(tmp_path):
    space = load_space("collaborative", nodes=1)
    analysis = analyze(made_up_study(tmp_path, space.distinct, space=space))
    assert "drawn all" in analysis.advice
    assert analysis.more_draws is None


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        (["aux.model=wrn28_2,resnet32"], "changes nothing"),
        (["label-to-node.gate=cutoff", "node-to-node.gate=through"], "no label information"),
        (["aux.model=vgg"], "'vgg' is not one of resnet32, wrn28_2"),
        (["aux.modle=wrn28_2"], "Did you mean 'aux.model'"),
        (["aux.model"], "CHOICE=V1,V2"),
        ([], "--keep .* or --auto"),
    ],
)
def test_a_bad_restriction_starts_no_round(study, keep, message):
    with pytest.raises(InputError, match=message):
        narrow(study, keep)
    assert len(study.rounds) == 1


def test_a_running_search_can_be_analysed_but_not_narrowed(study):
    with locked(study.folder):
        assert analyze(study).suggestions
        with pytest.raises(InputError, match="another ktgraph"):
            narrow(study, auto=True)


def test_rounds_are_named_like_spreadsheet_columns():
    assert [round_name(place) for place in (0, 25, 26, 27, 702)] == ["A", "Z", "AA", "AB", "AAA"]


def test_only_draws_count_and_new_ones_are_seen(study):
    analyst = Analyst(study)
    before = analyst.analyze().sample
    with study.records() as records:
        key = records.leaders(1)[0].graph_key
        records.save_trial(Trial(301, "A", "proposed", key, "complete", 100, 1, 0.99))
    assert analyze(study).sample.edf == before.edf
    add_trials(study, 5)
    assert analyst.analyze().sample.n >= before.n + 5


def test_a_suggestion_names_the_leaders_that_it_excludes(study):
    with study.records() as records:
        small = next(
            t for t in records.trials() if records.graph(t.graph_key).nodes[-1] == Network("aux2", "resnet32")
        )
        records.save_trial(small._replace(score=0.99))
    best = analyze(study).suggestions[0]
    assert (best.keep, best.excluded_leaders[0]) == ("aux.model=wrn28_2", small.graph_key)


def test_rounds_of_different_lengths_carry_a_warning(study):
    assert analyze(study).caveat is None
    narrow(study, auto=True)
    add_trials(study, 5, steps=300)
    assert "A: 100, B: 300 steps" in analyze(study).caveat


def test_the_loop_in_the_terminal(study, tmp_path):
    content = json.loads(ktgraph("analyze", study.folder, "--json", "--plots", tmp_path / "plots"))
    assert content == analyze(study).to_dict()
    assert (tmp_path / "plots/rounds.svg").exists()
    assert "--keep aux.model=wrn28_2" in ktgraph("analyze", study.folder)
    assert json.loads(ktgraph("narrow", study.folder, "--auto", "--json"))["keep"] == ["aux.model=wrn28_2"]
    assert "Back at round A" in ktgraph("narrow", study.folder, "--undo")
    assert "give one of" in ktgraph("narrow", study.folder, "--undo", "--auto", status=2)
    assert "Wrote" in ktgraph("report", study.folder, "--out", tmp_path / "report.html")


def test_auto_without_a_signal_says_so_and_how_to_get_more_draws(tmp_path):
    study = made_up_study(tmp_path, 100, planted={})
    said = ktgraph("narrow", tmp_path, "--auto")
    assert "No clear signal" in said
    assert 150 <= int(said.split("--survey ")[1].split()[0]) <= 420
    assert len(study.rounds) == 1


def test_names_cannot_drive_the_terminal(tmp_path):
    made_up_study(tmp_path, 10, space=load_space("collaborative", aux_models=["[red]a", "\x1b[2Jb"]))
    said = ktgraph("analyze", tmp_path)
    assert "Too few" in said
    assert "[red]a" in said
    assert "\x1b" not in said
