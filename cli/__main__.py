"""The program `warifu`. It sets up its process for a quick start, and then runs the command."""

import gc
import os


def run() -> None:
    # pydantic would search every installed package for plugins, and show them each message that it validates.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # What imports make lives until the end, so the collector need never look at it.
    gc.disable()
    from .main import main

    gc.freeze()
    gc.enable()
    try:
        main()
    finally:
        gc.freeze()  # or it would go through everything once more as Python exits


if __name__ == "__main__":
    run()
