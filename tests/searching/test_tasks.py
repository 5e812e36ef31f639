"""One search over many tasks, and the prior that it gives other searches."""

import json

import pytest
import samples
from commands import answer, printed, refusal

import ktgraph
from ktgraph.analysis.priors import prior_of

TASKS = """
- {data: one.npz, labels: [6, 12], even_labels: true, label_sets: 2}
- {data: other.npz, name: two classes}
"""


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    samples.write_npz(folder / "one.npz", {"train": samples.images(150, side=24, contrast=12)})
    pixels, labels = samples.images(45, 1, side=16, contrast=20)
    samples.write_npz(folder / "other.npz", {"train": (pixels, labels % 2)})
    (folder / "tasks.yaml").write_text(TASKS)
    return folder / "tasks.yaml"


@pytest.fixture(scope="module")
def many(tasks, solved):
    folder = tasks.parent / "study"
    return folder, answer("search", tasks=tasks, out=folder, trials=24, **solved)


def test_a_graphs_score_is_its_mean_over_the_tasks(tasks, solved, many, tmp_path):
    rows = many[1]["tasks"]
    assert [(row["name"], row["labels"]) for row in rows] == [("one", 12), ("one", 6), ("two classes", None)]
    scores = [row["supervised"] for row in rows]
    assert many[1]["supervised"]["score"] == pytest.approx((2 * scores[0] + 2 * scores[1] + scores[2]) / 5)
    alone = ktgraph.search(tasks.parent / "other.npz", out=tmp_path, trials=1, **solved)
    assert scores[2] == pytest.approx(alone.result["supervised"]["score"])


def test_it_resumes_and_refuses_other_tasks(tasks, many, tmp_path):
    assert "two classes" in printed("search", out=many[0])
    (other := tasks.with_name("other.yaml")).write_text(TASKS.replace("label_sets: 2", "label_sets: 3"))
    assert "other --tasks" in refusal("search", out=many[0], tasks=other)
    assert "--labels cannot go with --tasks" in refusal("search", out=tmp_path, tasks=tasks, labels=9)


def test_its_prior_gives_another_search_its_first_graphs(tasks, solved, many, tmp_path):
    study = ktgraph.search(tasks.parent / "other.npz", out=tmp_path, prior=many[0], trials=30, **solved)
    found = json.loads((many[0] / "prior.json").read_text())["graphs"]
    keys = {ktgraph.graph_key(ktgraph.load_graph(each["graph"])) for each in found}
    assert len(keys) == 24
    assert keys <= {trial["graph_key"] for trial in study.trials()}
    assert study.manifest.search.belief.rivals == 24
    (task,) = prior_of(many[0], lambda name: name != "one").tasks
    assert (task.name, task.labels_per_class) == ("two classes", 22.5)


def test_workers_score_stepped_graphs_on_every_task_as_one_process_does(tasks, tmp_path):
    options = samples.SEARCH | {"tasks": tasks, "strategy": "random", "trials": 4, "finals": 1}
    one, two = (answer("search", out=tmp_path / str(count), workers=count, **options) for count in (1, 2))
    assert one["tasks"] == two["tasks"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: one.npz", "give a list"),
        ("- {labels: 6}", "`data` must be"),
        ("- {data: one.npz, label_sets: 2}", "needs `labels`"),
        ("- {data: one.npz, lables: 6}", "Did you mean 'labels'"),
        ("- {data: one.npz, labels: [6, 150]}", "leave none hidden"),
        ("- {data: one.npz}\n- {data: missing.npz}", "missing"),
    ],
)
def test_a_faulty_file_is_refused(tasks, solved, tmp_path, text, message):
    (path := tasks.with_name(f"{tmp_path.name}.yaml")).write_text(text)
    assert message in refusal("search", tasks=path, out=tmp_path / "study", trials=1, **solved)
    assert not (tmp_path / "study").exists()


def test_a_prior_must_be_one_and_suit_the_model(data, many, tmp_path):
    assert "is not a prior" in refusal(
        "search", data=data, out=tmp_path / "a", prior=tmp_path, **samples.SEARCH
    )
    assert "solved heads" in refusal("search", data=data, out=tmp_path / "a", prior=many[0], **samples.SEARCH)
