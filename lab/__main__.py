"""`python -m lab`."""

import sys
from pathlib import Path

from lab.cli.main import main

# Python puts the working folder first, where a user's `models/` would replace ours.
if Path(sys.path[0]).resolve() == Path.cwd() != Path(__file__).resolve().parents[1]:
    del sys.path[0]
sys.exit(main())
