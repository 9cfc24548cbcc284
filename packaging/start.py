"""Where the packaged executable starts."""

import multiprocessing

from fbreplay.cli.main import main

multiprocessing.freeze_support()  # the demo's second process is this executable too
main()
