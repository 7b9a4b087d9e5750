"""What a process needs in order to run some of a command's stages."""

from dataclasses import dataclass
from pathlib import Path

from spinbench.errors import InputError
from spinbench.run.session import Request


@dataclass(frozen=True)
class Assignment:
    """A process's part in a command: the request to plan from, and the hardware to use."""

    request: Request
    attempt: str
    """Names the command. None of its processes tries a stage that another of them saw fail."""
    device: str
    compiled: bool | None
    threads: int
    """The CPU threads for a large model. A small model always runs on one."""
    rechecks_data: bool = False
    """For a process that may read the data long after they were checked, or on another machine."""

    @property
    def is_portable(self) -> bool:
        """Whether another process can load the plugins. It cannot load a notebook's classes."""
        return all(isinstance(plugin, str | Path) for plugin in self.request.plugins)

    def require_portable(self, need: str) -> None:
        """`need` starts the message, and says why another process is needed."""
        if not self.is_portable:
            raise InputError(
                f"{need}. Another process cannot load plugins that were given as classes: "
                "put them in a file, and give its path."
            )
