"""The text of one LLVM function: values, control flow, calls and arithmetic on indices."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

Index = int | str
"""An integer that is known now, or the name of one."""


class Turn(NamedTuple):
    """One turn of a loop."""

    number: str
    carried: list[str]
    """The body puts the next values in place of these."""


class Builder:
    """Collects a function's lines, and the declarations that must come before it."""

    index_type = "i64"

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.basic_block = ""
        self._numbers = itertools.count()

    def module(self, header: str) -> str:
        """The whole text, given the function's first line."""
        return "\n".join([*self.declarations.values(), header, "{", *self.lines, "ret void", "}\n"])

    def value(self, instruction: str) -> str:
        """Write an instruction, and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def call(self, name: str, result: str, operands: Sequence[tuple[str, Index]] = ()) -> str:
        """Call an outside function on (type, value) pairs."""
        types = ", ".join(kind for kind, _ in operands)
        self.declarations.setdefault(name, f"declare {result} @{name}({types})")
        call = f"call {result} @{name}({', '.join(f'{kind} {x}' for kind, x in operands)})"
        if result != "void":
            return self.value(call)
        self.lines.append(call)
        return ""

    def label(self) -> str:
        """A name for a new basic block."""
        return f"b{next(self._numbers)}"

    def begin(self, label: str) -> None:
        """Start a basic block."""
        self.lines.append(f"{label}:")
        self.basic_block = label

    def enter(self, label: str) -> None:
        """Go on in a new basic block."""
        self.lines.append(f"br label %{label}")
        self.begin(label)

    @contextmanager
    def loop(
        self, first: Index, last: Index, kind: str = "", starts: Sequence[str] = ()
    ) -> Iterator[Turn]:
        """A loop over a range that is not empty. It may carry values of one type."""
        before, top, bottom, after = self.basic_block, self.label(), self.label(), self.label()
        self.enter(top)
        count = self.value(f"phi {self.index_type} [{first}, %{before}], [%next.{top}, %{bottom}]")
        carried = [
            self.value(f"phi {kind} [{start}, %{before}], [%carried{i}.{top}, %{bottom}]")
            for i, start in enumerate(starts)
        ]
        yield Turn(count, carried)
        for i, name in enumerate(carried):
            self.lines.append(f"%carried{i}.{top} = bitcast {kind} {name} to {kind}")
        self.enter(bottom)
        self.lines.append(f"%next.{top} = add {self.index_type} {count}, 1")
        more = self.indices("icmp slt", f"%next.{top}", last)
        self.lines.append(f"br i1 {more}, label %{top}, label %{after}")
        self.begin(after)

    @contextmanager
    def repeat(self, times: int) -> Iterator[Index]:
        """A loop of a known length, which needs no code if that is 1."""
        if times == 1:
            yield 0
        else:
            with self.loop(0, times) as turn:
                yield turn.number

    @contextmanager
    def while_(self, condition: Callable[[], str]) -> Iterator[None]:
        """A loop that first writes its test."""
        top = self.label()
        self.enter(top)
        with self.when(condition(), then=top):
            yield

    @contextmanager
    def when(self, condition: str, unlikely: bool = False, then: str = "") -> Iterator[None]:
        """A branch. It rejoins the code that follows, or jumps to the label `then`."""
        taken, after = self.label(), self.label()
        self.declarations["!0"] = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        weights = ", !prof !0" if unlikely else ""
        self.lines.append(f"br i1 {condition}, label %{taken}, label %{after}{weights}")
        self.begin(taken)
        yield
        self.lines.append(f"br label %{then or after}")
        self.begin(after)

    def indices(self, instruction: str, left: Index, right: Index) -> str:
        """An instruction on two indices."""
        return self.value(f"{instruction} {self.index_type} {left}, {right}")

    def plus(self, left: Index, right: Index) -> Index:
        """A sum of indices."""
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        return self.indices("add nsw", left, right) if left and right else left or right

    def times(self, left: Index, right: Index) -> Index:
        """A product of indices."""
        if isinstance(left, int) and isinstance(right, int):
            return left * right
        return left and right and (left if right == 1 else self.indices("mul nsw", left, right))

    def least(self, left: Index, right: Index) -> str:
        """The smaller of two indices."""
        kind = self.index_type
        return self.call(f"llvm.smin.{kind}", kind, [(kind, left), (kind, right)])

    def offset(self, pointer: str, kind: str, index: Index) -> str:
        """The address of an element of an array."""
        return self.value(f"getelementptr {kind}, ptr {pointer}, {self.index_type} {index}")

    def read_index(self, pointer: str, index: Index) -> str:
        """An element of an array of 32-bit integers, as an index."""
        entry = self.value(f"load i32, ptr {self.offset(pointer, 'i32', index)}")
        return entry if self.index_type == "i32" else self.value(f"sext i32 {entry} to i64")
