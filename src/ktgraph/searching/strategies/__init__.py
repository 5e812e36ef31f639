"""Strategies choose which graphs to train, and for how long."""

from ktgraph.searching.strategies.asha import Asha
from ktgraph.searching.strategies.auto import Auto
from ktgraph.searching.strategies.base import Exhaustive, Random, Strategy
from ktgraph.searching.strategies.tpe import Tpe

STRATEGIES: dict[str, type[Strategy]] = {
    "auto": Auto,
    "random": Random,
    "asha": Asha,
    "tpe": Tpe,
    "exhaustive": Exhaustive,
}
