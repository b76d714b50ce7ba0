"""Helpers for writing a Berth plugin in Python. The contract itself is the generated package `wit_world`."""

from wit_world.imports import clock, memo, random

from . import http
from .errors import PluginError
from .fields import Field, Fields
from .host import log, secret, setting, url_setting
from .manifest import manifest
from .wording import quote

__all__ = [
    "Field",
    "Fields",
    "PluginError",
    "clock",
    "http",
    "log",
    "manifest",
    "memo",
    "quote",
    "random",
    "secret",
    "setting",
    "url_setting",
]
