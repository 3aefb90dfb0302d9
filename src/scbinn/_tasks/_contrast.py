"""Which classes are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from scbinn._anndata.labels import Label, class_index
from scbinn._base.arguments import listed
from scbinn._base.messages import examples

from ._task import Task

Reference = Label | Sequence[Label] | None


@dataclass(frozen=True)
class Contrast:
    """The `target` class against the `reference` classes, both among a task's `contrast_classes`."""

    target: int
    reference: tuple[int, ...]

    @classmethod
    def of(cls, task: Task, target: Label | None = None, reference: Reference = None) -> Self:
        """Do as `all_of`, where the user has to settle on one."""
        first, *others = cls.all_of(task, target, reference)
        if others:
            raise ValueError(
                f"Say which class to explain with target=. The classes: {examples(task.contrast_classes, 30)}."
            )
        return first

    @classmethod
    def all_of(cls, task: Task, target: Label | None = None, reference: Reference = None) -> list[Self]:
        """Look up the classes that the user named.

        Without a `reference`, a class is compared with the control or, if there is none, with all the others. Without a
        `target`, that holds for the task's own choice, or else for every class that is no reference.
        """
        classes = task.contrast_classes
        codes = range(len(classes))
        named = tuple(sorted({class_index(label, classes, "reference") for label in listed(reference)}))
        if reference is not None and not named:
            raise ValueError("reference is empty. Name at least one class, or leave it out.")
        if target is not None:
            targets = [class_index(target, classes, "target")]
        elif task.default_target is not None and not named:
            targets = [task.default_target]
        else:
            targets = [code for code in codes if code not in (named or [task.control])]
        if not targets:
            raise ValueError("reference names all classes, which leaves none to compare with it.")

        def default(target: int) -> tuple[int, ...]:
            if task.control is None or task.control == target:
                return tuple(code for code in codes if code != target)
            return (task.control,)

        return [cls(code, named or default(code)) for code in targets]
