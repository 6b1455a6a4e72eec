"""Runs a pass: the recorder lists its kernel calls, a plan lays them out, threads share them."""
