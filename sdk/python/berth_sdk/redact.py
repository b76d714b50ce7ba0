"""Words a server's refusal so that it names the URL, and nothing in it that may be a secret."""

import re
from urllib.parse import unquote

_HIDDEN = "…"
# A shorter text turns up by chance in ordinary words.
_MIN_SECRET_LENGTH = 4
_URL = re.compile(r"([^/?#]*://)?(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(.*)", re.DOTALL)
# A segment of a path that may be a token, as in a webhook's URL.
_TOKEN = re.compile(r"[A-Za-z0-9]{16}|[:;=]|^[^.]{32,}$")

_secrets: list[str] = []
"""The secrets that this call has read. A URL may be one, or hold one."""


def remember(secret: str) -> None:
    _secrets.append(secret.strip())


def _is_within(inner: str, outer: str) -> bool:
    return len(inner) >= _MIN_SECRET_LENGTH and inner in outer


def _overlaps_secret(part: str) -> bool:
    return any(_is_within(form, it) or _is_within(it, form) for it in _secrets for form in (part, unquote(part)))


class Redacted:
    """A URL, split into what an error may show and what it may not."""

    def __init__(self, url: str) -> None:
        scheme, login, host, path, query = _URL.findall(url)[0]
        host_name = re.sub(r":\d*$", "", host)
        is_secret = _overlaps_secret(host_name)
        segments = path.split("/")
        tokens = [it for it in segments if is_secret or _TOKEN.search(it) or _overlaps_secret(it)]
        values = [pair.split("=", 1)[-1] for pair in re.split("[&#]", query[1:])]
        parts = [*login.split(":"), *values, *tokens, *([path, host_name] if is_secret else [])]
        forms = [form for part in parts for form in (part, unquote(part)) if len(form) >= _MIN_SECRET_LENGTH]
        self._hidden = sorted(forms, key=len, reverse=True)
        self.url = "" if is_secret else scheme + host + "/".join(_HIDDEN if it in tokens else it for it in segments)
        """Empty if the URL is itself a secret."""

    def scrub(self, words: str) -> str:
        """What a server said, less the hidden parts of the URL, which it may have quoted."""
        for part in self._hidden:
            words = words.replace(part, _HIDDEN)
        return words
