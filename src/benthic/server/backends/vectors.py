"""Stands in for the sqlite-vec extension, on a Python whose SQLite can't load one, as pyenv's."""

import math
import operator
import sqlite3
from array import array


class WithoutExtensions(sqlite3.Connection):
    """Gives LangGraph's store the one function that it loads the extension for."""

    def enable_load_extension(self, enable: bool, /) -> None:
        pass

    def load_extension(self, name: str, /, **_: object) -> None:
        self.create_function("vec_distance_cosine", 2, _cosine_distance, deterministic=True)


def _cosine_distance(packed: bytes, other_packed: bytes) -> float:
    one, other = array("f", packed), array("f", other_packed)
    if len(one) != len(other):
        raise ValueError("The vectors differ in length.")
    lengths = math.hypot(*one) * math.hypot(*other)
    product: float = sum(map(operator.mul, one, other))
    return 1 - product / lengths if lengths else 1
