"""Wraps the host's functions and the plugin's exports, so that a wrong value raises where its author wrote it."""

import functools
import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from componentize_py_types import Err

from . import crashes, redact
from .errors import PluginError
from .http import Response
from .schemas import Schemas
from .values import conform, pascal_case, snake_case


def _checked(original: Callable[..., Any], function: Any, label: str) -> Callable[..., Any]:
    signature = inspect.signature(original)
    # A constructor and a static function start with `self` or `cls`, which the WIT does not list.
    names = list(signature.parameters)[1 if function["kind"] in ("constructor", "static") else 0 :]
    types = {name: wit for name, (_, wit) in zip(names, function["params"], strict=True)}

    @functools.wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{label}: {error}") from None
        for name, wit in types.items():
            given[name] = conform(given[name], wit, f"{label}: {name}")
        result = original(*given.values())
        if label == "secrets.get" and result is not None:
            redact.remember(result)
        return result

    return call


def check_imports(interface: Any) -> None:
    """Replaces each function of one of the host's interfaces with one that checks its arguments first."""
    module = importlib.import_module(f"wit_world.imports.{snake_case(interface['name'])}")
    for function in interface["functions"]:
        name = snake_case(function["name"])
        resource = pascal_case(function["resource"])
        owner: Any = getattr(module, resource) if resource else module
        label = f"{resource or interface['name']}.{name}"
        if function["kind"] == "constructor":
            owner.__init__ = _checked(owner.__init__, function, resource)
        elif function["kind"] == "static":
            setattr(owner, name, classmethod(_checked(getattr(owner, name).__func__, function, label)))
        else:
            setattr(owner, name, _checked(getattr(owner, name), function, label))


def _guarded(plugin: object, name: str, result: Any) -> Callable[..., Any]:
    method = getattr(plugin, name, None)
    if not callable(method):
        raise TypeError(f"the class {type(plugin).__name__} of plugin.py has no method `{name}`")
    defined_at = crashes.definition(type(plugin), method)
    can_fail = isinstance(result, dict) and result["kind"] == "result"
    success = result["ok"] if can_fail else result

    def attempt(*arguments: Any) -> Any:
        try:
            value = method(*arguments)
        except (PluginError, Err) as error:
            if not can_fail:
                raise
            failure = error.to_wit() if isinstance(error, PluginError) else error.value
            try:
                failure = conform(failure, result["err"], f"{name}: the error")
            except TypeError as mistake:
                raise mistake.with_traceback(error.__traceback__) from None
            raise Err(failure) from None
        # A method may end with `return reply.ok()`, which is there for what it raises.
        if success == "unit" and isinstance(value, Response):
            return None
        return conform(value, success, f"{name}: the result")

    def call(*arguments: Any) -> Any:
        try:
            return attempt(*arguments)
        except BaseException as error:
            if not (can_fail and isinstance(error, Err)):
                crashes.report(error, defined_at)
            raise

    return call


def guard_exports(interfaces: list[Any], module: ModuleType) -> dict[str, type]:
    """The classes to export, by name. Each calls the plugin's own, checks its results, and logs why it crashes."""
    schemas = getattr(getattr(module, "Manifest", None), "schemas", Schemas({}, None))
    if not schemas.is_empty and all(interface["name"] != "schemas" for interface in interfaces):
        raise TypeError("wit/ is older than schemas: delete it, and the next build writes today's")
    exports = {}
    for interface in interfaces:
        name = pascal_case(interface["name"])
        if not hasattr(module, name) and name != "Schemas":
            raise TypeError(f"plugin.py has no class `{name}`, which its `kind` in pyproject.toml needs")
        plugin = getattr(module, name)() if hasattr(module, name) else schemas
        results = {snake_case(function["name"]): function["result"] for function in interface["functions"]}
        exports[name] = type(name, (), {it: staticmethod(_guarded(plugin, it, results[it])) for it in results})
    return exports
