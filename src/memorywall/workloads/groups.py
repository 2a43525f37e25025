"""Numbers that are joined into groups."""

from collections.abc import Sequence


class Groups:
    def __init__(self) -> None:
        self._above: dict[int, int] = {}

    def leader(self, member: int) -> int:
        """Returns the member that represents this member's group, as union-find's `find` does."""
        while (above := self._above.get(member, member)) != member:
            self._above[member] = self._above.get(above, above)
            member = above
        return member

    def join(self, members: Sequence[int]) -> None:
        for member in members[1:]:
            self._above[self.leader(member)] = self.leader(members[0])
