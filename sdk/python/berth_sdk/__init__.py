"""Helpers for writing a Berth plugin in Python. The contract itself is the generated package `wit_world`."""

from . import http
from .errors import PluginError
from .fields import Fields
from .host import log, secret, setting
from .manifest import manifest

__all__ = ["Fields", "PluginError", "http", "log", "manifest", "secret", "setting"]
