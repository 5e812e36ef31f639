from commands import answer, printed, refusal

from ktgraph.space.named import SPACES


def test_space_alone_lists_the_spaces():
    listed = {each["name"]: each for each in answer("space")}
    assert list(listed) == list(SPACES)
    assert listed["collaborative"] == {
        "name": "collaborative",
        "nodes": 3,
        "combinations": 78_732,
        "models": ["resnet32", "wrn28_2"],
        "losses": ["kl"],
        "gates": ["through", "cutoff", "positive_linear"],
        "views": ["labelled"],
    }
    assert "collaborative: 2 nodes, 162 combinations" in printed("space", nodes=2)
    assert "--keep needs a space" in refusal("space", keep="aux.model=ema")


def test_the_list_has_the_losses_on_embeddings():
    losses = {each["name"]: each["losses"] for each in answer("space")}
    assert set(losses["self-supervised"]) - set(losses["semi-supervised"]) == {"cosine", "contrastive"}
