"""Telling a block of content from other results, without importing the blocks."""


class ContentBlock:
    """The base of `Text`, `Image` and the rest of `content.py`."""

    __slots__ = ()


def is_block(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, ContentBlock)
