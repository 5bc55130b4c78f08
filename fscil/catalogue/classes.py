"""The class table: which class a name or a number means, and the edits to it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from fscil.records import ClassRecord
from fscil.sources.names import class_key


class ClassTable:
    """Immutable: an edit returns a new table.

    A class is *open* unless it was merged or removed, and no two open classes share a name. One that has lost all its
    images, to a rollback for example, stays open, so that a batch with its name gets its number back.
    """

    def __init__(self, records: Iterable[ClassRecord]) -> None:
        self.records = tuple(records)

    def name(self, number: int) -> str:
        return self.records[number - 1].name

    def resolve(self, number: int) -> int | None:
        """The open class that images labelled `number` now belong to, or None if it was removed."""
        root = self._root(number)
        return None if self.records[root - 1].removed else root

    def find(self, name: str) -> int | None:
        """The open class that has this name in any spelling; else the one that had it, or absorbed a class that did."""
        return self._numbers_by_key.get(class_key(name))

    def number(self, name: str) -> int:
        """Like `find`, for a name that is known to be in the table."""
        return self._numbers_by_key[class_key(name)]

    def is_current(self, name: str, number: int) -> bool:
        return class_key(name) == class_key(self.name(number))

    def has_borne(self, name: str, number: int) -> bool:
        """Whether `name` ever meant the class that `number` went into, even if that was removed since."""
        return (class_key(name), self._root(number)) in self._keys_and_roots

    def former_names(self) -> dict[int, list[str]]:
        """For each open class, the other names that lead to it."""
        found = defaultdict(list)
        for number, record in enumerate(self.records, 1):
            for name in (*record.former_names, record.name):
                if (root := self.resolve(number)) and self.find(name) == root and not self.is_current(name, root):
                    found[root].append(name)
        return found

    def with_names(self, names: Sequence[str]) -> "ClassTable":
        """Give each name a class that is spelt just so: an open one that has the name, or else a new one."""
        records = list(self.records)
        for name in names:
            if number := self.find(name):
                records[number - 1] = records[number - 1].replace(name=name)
            else:
                records.append(ClassRecord(name=name))
        return ClassTable(records)

    def renamed(self, number: int, name: str) -> "ClassTable":
        """An open class that has this name, and so must have no images, is merged into the renamed one."""
        namesake = self.find(name)
        has_namesake = namesake is not None and namesake != number and self.is_current(name, namesake)
        table = self.merged(namesake, number) if namesake and has_namesake else self
        record = self.records[number - 1]
        former_names = tuple(dict.fromkeys((*record.former_names, record.name)))
        return table._with(number, record.replace(name=name, former_names=former_names))

    def merged(self, number: int, into: int) -> "ClassTable":
        return self._with(number, self.records[number - 1].replace(merged_into=into))

    def without(self, number: int) -> "ClassTable":
        return self._with(number, self.records[number - 1].replace(removed=True))

    def reserving(self, later: "ClassTable") -> "ClassTable":
        """This table, with the numbers that a later one has given out since kept from other classes."""
        reserved = [
            ClassRecord(name=record.name, removed=later.resolve(number) != number or self.find(record.name) is not None)
            for number, record in enumerate(later.records, 1)
            if number > len(self.records)
        ]
        return ClassTable((*self.records, *reserved))

    def _with(self, number: int, record: ClassRecord) -> "ClassTable":
        return ClassTable((*self.records[: number - 1], record, *self.records[number:]))

    def _root(self, number: int) -> int:
        while into := self.records[number - 1].merged_into:
            number = into
        return number

    @cached_property
    def _keys_and_roots(self) -> dict[tuple[str, int], None]:
        """An ordered set of every name that a class has had, each with the class that it went into."""
        return dict.fromkeys(
            (class_key(name), self._root(number))
            for number, record in enumerate(self.records, 1)
            for name in (*record.former_names, record.name)
        )

    @cached_property
    def _numbers_by_key(self) -> dict[str, int]:
        former = {key: root for key, root in self._keys_and_roots if self.resolve(root)}
        numbers = range(1, len(self.records) + 1)
        current = {class_key(self.name(number)): number for number in numbers if self.resolve(number) == number}
        return former | current
