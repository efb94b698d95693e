from dataclasses import asdict, field, replace

from benthic.base.frozen import frozen


@frozen
class Login:
    name: str
    spelled: str = field(default="", compare=False)
    key: str = field(default="", repr=False)


@frozen
class Admin(Login):
    level: int = 0


@frozen
class Nothing:
    def __repr__(self):
        return "its own"


def test_values_are_equal_by_class_and_compared_fields():
    assert Login("a", "A") == Login("a", "./a") != Login("a", key="k")
    assert Login("a") != Admin("a") != Admin("a", level=1)
    assert Nothing() == Nothing() != ()
    assert len({Login("a", "A"), Login("a"), Login("b"), Admin("a"), Nothing(), Nothing()}) == 4


def test_a_hidden_field_is_never_shown():
    assert repr(Admin("a", key="secret")) == "Admin(name='a', spelled='', level=0)"
    assert repr(Nothing()) == "its own"


def test_it_is_still_a_dataclass():
    assert asdict(replace(Admin("a"), level=2)) == {"name": "a", "spelled": "", "key": "", "level": 2}
