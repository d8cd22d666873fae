"""Size limits on inputs, which are checked against headers before any data is read."""

from pathlib import Path

from serwed_jax.errors import SerwedError

MAX_PIXELS = 32_000_000  # per frame, summed over its bands
TOO_LARGE_MESSAGE = f"over the limit of {MAX_PIXELS:,} pixels"
MAX_MEMBER_BYTES = 256 << 20  # per image or table, whether a separate file or an archive member
MAX_MEMBERS = 3_000_000
MAX_EXPANSION_RATIO = 100  # uncompressed size / compressed size; applies above EXPANSION_THRESHOLD_BYTES
EXPANSION_THRESHOLD_BYTES = 1 << 30


def check_expansion(archive: Path, uncompressed_bytes: int) -> None:
    if (
        uncompressed_bytes > EXPANSION_THRESHOLD_BYTES
        and uncompressed_bytes > MAX_EXPANSION_RATIO * archive.stat().st_size
    ):
        raise SerwedError(
            f"{archive} decompresses to more than {uncompressed_bytes / 1e9:.1f} GB, over the limit of "
            f"{MAX_EXPANSION_RATIO} times its compressed size. If you trust it, extract it or save it uncompressed."
        )


def check_pixels(source: object, pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise SerwedError(
            f"{source} has {pixel_count:,} pixels per frame, over the limit of {MAX_PIXELS:,}. Crop it first."
        )
