"""The two kinds of hash: of bytes that are stored, and of the objects that some work depends on."""

import hashlib

import joblib


def checksum(*parts: bytes | memoryview) -> str:
    """Return the SHA-256 of some bytes. It is the same in every release, so files may hold it."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def fingerprint(*objects: object) -> str:
    """Hash any objects, arrays included, to tell whether unfinished work may be resumed."""
    return str(joblib.hash(objects))
