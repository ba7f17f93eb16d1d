import pytest
import timm
import torch
import transformers
from torch import nn

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes
from sparring.loading import load_model, trainable_copy, with_new_head

PETS = Classes(("cat", "dog", "eel"))


def reheaded(network, classes=PETS, seed=0, size=(8, 12)):
    model, head = with_new_head(trainable_copy(load_model(network, size=size)), classes, seed)
    return model.eval(), head


def test_only_the_head_changes_and_only_by_its_seed(net, images):
    state = torch.get_rng_state()
    (first, head), (same, _), (other, _) = (reheaded(net, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), state)
    assert (head, first(images).shape, first.classes) == ("5", (7, 3), PETS)
    assert torch.equal(first.network[:5](images), net[:5](images))
    assert torch.equal(first(images), same(images))
    assert not torch.equal(first(images), other(images))


def test_a_later_layer_that_makes_no_scores_is_passed_over(wrap):
    network = wrap(lambda layers, x: (scores := layers[:-1](x), layers[-1](x[:, 0, 0]), scores)[:2])
    network.network.append(nn.Linear(12, 5))
    model, head = reheaded(network)
    assert head == "network.5"
    assert torch.equal(model.network.network[6].weight, network.network[6].weight)


def test_a_softmax_stays(net, images):
    model, _ = reheaded(net.append(nn.Softmax(1)))
    torch.testing.assert_close(model(images).exp(), model.network(images))
    assert model(images).shape == (7, 3)


def test_one_logit(net, images):
    net.append(nn.Linear(5, 1))
    assert reheaded(net)[0].network(images).shape == (7, 3)
    assert reheaded(net, Classes(("no", "yes")))[0].network(images).shape == (7, 1)
    with pytest.raises(InputError, match="one sigmoid"):
        reheaded(net.append(nn.Sigmoid()))


def test_a_class_count_written_into_forward_is_refused(wrap, images):
    model = trainable_copy(load_model(wrap(lambda net, x: net(x).view(-1, 5)), size=(8, 12))).eval()
    before = model(images)
    with pytest.raises(InputError, match="with 3 outputs yourself"):
        with_new_head(model, PETS, 0)
    assert torch.equal(model(images), before)


def test_the_libraries_own_records_follow():
    model, head = reheaded(timm.create_model("test_convnext"), size=(32, 32))
    assert (head, model.network.num_classes) == ("head.fc", 3)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    network = reheaded(transformers.ResNetForImageClassification(config))[0].network
    assert (network.num_labels, network.config.num_labels, config.num_labels) == (3, 3, 2)
    assert network.config.label2id == {"cat": 0, "dog": 1, "eel": 2}


@pytest.mark.parametrize("count", [3, 4])
def test_two_averaged_heads_are_both_replaced(count):
    settings = {"img_size": 16, "depth": 1, "embed_dim": 6, "num_classes": count}
    network = timm.create_model("deit_tiny_distilled_patch16_224", **settings)
    new = reheaded(network, size=(16, 16))[0].network
    for old, head in ((network.head, new.head), (network.head_dist, new.head_dist)):
        assert len(head.weight) == 3
        assert not torch.equal(head.weight[0], old.weight[0])
