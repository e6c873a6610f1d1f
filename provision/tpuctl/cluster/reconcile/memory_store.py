"""A store for a record that has no bucket, so that `down` can use the reconciler all the same."""

from dataclasses import dataclass, field

from tpuctl.protocol.bucket.store import Entry, Location, PreconditionFailed, Stored


@dataclass
class MemoryStore:
    location: Location
    _objects: dict[str, Stored] = field(default_factory=dict)
    _generation: int = 0

    def read(self, path: str) -> Stored | None:
        return self._objects.get(path)

    def write(self, path: str, data: bytes, *, expect: int | None = None, note: str = "") -> int:
        self._check(path, expect)
        self._generation += 1
        self._objects[path] = Stored(data, self._generation)
        return self._generation

    def entries(self, prefix: str, *, start: str = "") -> list[Entry]:
        return [
            Entry(path, len(stored.data), stored.generation)
            for path, stored in sorted(self._objects.items())
            if path.startswith(prefix) and path >= start
        ]

    def delete(self, path: str, *, expect: int | None = None) -> None:
        if path in self._objects:
            self._check(path, expect)
            del self._objects[path]

    def _check(self, path: str, expect: int | None) -> None:
        stored = self._objects.get(path)
        if expect not in (None, stored.generation if stored else 0):
            raise PreconditionFailed(path)
