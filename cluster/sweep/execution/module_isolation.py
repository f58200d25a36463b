"""Resetting the user's modules between the trials that share a process, so that no module state is inherited."""

import contextlib
import sys
from collections.abc import Collection

from ....agents.trial import TrialConfig
from ....core.user_code.module_discovery import CODE_SUFFIXES, find_module_sources, get_module_name, iter_named_modules


class ModuleIsolation:
    """Pure Python modules among `user_files` are imported again. Any other user module needs a new process."""

    def __init__(self, user_files: Collection[str]) -> None:
        """`user_files` are paths relative to the import root."""
        self._user_files = list(user_files)
        self._package_names = {get_module_name(path) for path in user_files if path.endswith(CODE_SUFFIXES)}
        self._file_versions: dict[str, tuple[int, int]] | None = None
        self.needs_new_process = any(path.endswith(".so") for path in user_files)

    def register_config(self, config: TrialConfig) -> None:
        """Note whether `config` names an installed package, which may not support a second import."""
        names = set(iter_named_modules([f"{type(config).__module__}:config", config.model_dump(mode="json")]))
        installed_names = names - self._package_names - {"skysweep", "__main__"}
        self.needs_new_process |= not installed_names.isdisjoint(sys.modules)

    def poll_file_changes(self) -> bool:
        """Return whether this is the first call, or a file that would be imported has changed since the last one."""
        previous, self._file_versions = self._file_versions, {}
        roots = {source.parent for name in self._package_names for source in find_module_sources(name)}
        for path in (root / file for root in roots for file in self._user_files):
            with contextlib.suppress(OSError):
                status = path.stat()
                self._file_versions[str(path)] = status.st_ctime_ns, status.st_size
        return self._file_versions != previous

    def unload_modules(self) -> None:
        for name in [name for name in sys.modules if name.partition(".")[0] in self._package_names]:
            del sys.modules[name]
