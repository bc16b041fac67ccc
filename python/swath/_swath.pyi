"""The native module. Only the package's own modules use it."""

__version__: str

class CorruptError(RuntimeError): ...

# Settings

def configure(threads: int | None, memory: int | str | None, sync: bool | None) -> tuple[int, int, bool]: ...

# Arrays and groups

# Records

# Wire

# Adapters

# Conversion and the command line
