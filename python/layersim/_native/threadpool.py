"""Lets threadpoolctl limit a core that was built without OpenMP, as it would one with it."""

from typing import Any

import threadpoolctl

from layersim._version import __version__


def register(core: Any) -> None:
    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = "openmp"
        internal_api = "layersim"
        filename_prefixes = (f"_core_{core.level}",)
        check_symbols = (f"PyInit__core_{core.level}",)

        def get_num_threads(self) -> Any:
            return core.offered_threads()

        def set_num_threads(self, num_threads: int) -> None:
            core.set_offered_threads(num_threads)

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)
