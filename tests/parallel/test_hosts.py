"""Where ranks listen, and where they cannot be started."""

import os
import sys
from types import SimpleNamespace

import pytest
import torch.distributed as dist

from sparring import InputError
from sparring.cli.launching import launch
from sparring.parallel import interfaces

CARDS = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth1": "10.0.0.1"}


@pytest.mark.parametrize(
    ("routes", "other", "given", "chosen"),
    [
        ({"first": "10.0.0.1"}, "", None, "eth1"),  # a second host
        ({"first": "", "10.0.0.2": "10.0.0.1"}, "10.0.0.2", None, "eth1"),  # Debian's first
        ({"first": ""}, "", None, None),  # one host
        ({"first": "10.0.0.1"}, "10.0.0.1", None, None),
        ({"first": "10.0.0.1"}, "10.0.0.2", "ib0", "ib0"),
    ],
)
def test_gloo_gets_the_interface_towards_the_others(routes, other, given, chosen, monkeypatch):
    cards = {name: [SimpleNamespace(address=address)] for name, address in CARDS.items()}
    monkeypatch.setitem(sys.modules, "psutil", SimpleNamespace(net_if_addrs=lambda: cards))
    monkeypatch.setattr(interfaces, "_address_towards", routes.get)
    own = {"MASTER_ADDR": "first"} | ({"GLOO_SOCKET_IFNAME": given} if given else {})
    monkeypatch.setattr(os, "environ", own)
    store = dist.HashStore()
    store.set("1", other)
    interfaces.choose_interface(store, 0, 2)
    assert own.get("GLOO_SOCKET_IFNAME") == chosen
    assert store.get("0").decode() == routes["first"]  # which the other waits for in any case


def test_debians_own_address_is_no_way_in():
    assert interfaces._address_towards("127.0.1.1") == ""


def test_devices_is_refused_on_windows_before_any_rank_starts(monkeypatch):
    monkeypatch.setattr("sparring.cli.launching.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(InputError, match="does not work on Windows"):
        launch(["audit"], 2)
