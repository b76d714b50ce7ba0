"""The module that `berth plugin build` makes a component of: plugin.py, with each value that it gives the host checked.

The build writes the module `berth_signatures` from the WIT, so a new function of the contract needs no change here.
"""

import importlib

from . import boundary

_world = importlib.import_module("berth_signatures").WORLD
# This comes first, since plugin.py may import the host's functions by name.
for _interface in _world["imports"]:
    boundary.check_imports(_interface)
globals().update(boundary.guard_exports(_world["exports"], importlib.import_module("plugin")))
