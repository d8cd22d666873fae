import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from serwed_jax.formats.pictures import decode_picture

BANDS = np.random.default_rng(0).integers(1, 255, (16, 16, 3))


def encode_picture(pixels, image_format, **options):
    Image.fromarray(pixels).save(content := io.BytesIO(), image_format, **options)
    return content.getvalue()


@pytest.mark.parametrize(
    ("dtype", "band_count", "layout"), [("f8", 1, None), ("u2", 3, "separate"), ("u1", 2, "contig"), ("i2", 1, None)]
)
def test_tiff_bands_are_exact_and_overviews_are_ignored(dtype, band_count, layout):
    expected = BANDS[..., :band_count].astype(dtype)
    stored = (np.moveaxis(expected, -1, 0) if layout == "separate" else expected).squeeze()
    with tifffile.TiffWriter(content := io.BytesIO()) as writer:
        writer.write(stored, photometric="minisblack", planarconfig=layout, compression="lzw")
        writer.write(expected[::2, ::2, 0], subfiletype=1)
    np.testing.assert_array_equal(decode_picture(content.getvalue()), expected, strict=True)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_orientation_tag_is_applied_as_a_viewer_does(image_format, orientation):
    stored, exif = BANDS[:, :8, 0].astype(np.uint8), Image.Exif()
    exif[0x0112] = orientation
    expected = {2: stored[:, ::-1], 3: stored[::-1, ::-1], 4: stored[::-1], 5: stored.T}
    expected |= {6: np.rot90(stored, -1), 7: stored[::-1, ::-1].T, 8: np.rot90(stored)}
    decoded = decode_picture(encode_picture(stored, image_format, exif=exif))
    np.testing.assert_array_equal(decoded[..., 0], expected[orientation])


@pytest.mark.parametrize(("image_format", "colour_count"), [("PNG", 1), ("PNG", 3), ("TIFF", 3)])
def test_transparent_pixels_are_missing(prepare, tmp_path, image_format, colour_count):
    pixels = np.dstack([*[BANDS[..., 0]] * colour_count, np.full((16, 16), 255)]).astype(np.uint8)
    (tmp_path / "in").mkdir()
    for name in "ab":  # the first is opaque
        (tmp_path / "in" / f"{name}.{image_format}").write_bytes(encode_picture(pixels, image_format))
        pixels[:, :4, -1] = 0
    dataset = prepare(tmp_path / "in")[0]
    np.testing.assert_array_equal(
        dataset.images[..., 0], [BANDS[..., 0], np.where(pixels[..., -1], BANDS[..., 0], np.nan)]
    )
    assert dataset.metadata.channels[0].limits == (0, 255)


def test_truncated_tiff_is_a_broken_image():
    with pytest.raises(ValueError, match="broken image"):
        decode_picture(encode_picture(BANDS.astype(np.uint8), "TIFF")[:300])


def test_geotiff_is_north_up_and_its_mask_is_applied():
    stored, is_valid = BANDS[..., 0].astype(np.uint16), np.tri(16, dtype=bool)
    with tifffile.TiffWriter(content := io.BytesIO()) as writer:
        writer.write(stored, extratags=[(33550, "d", 3, (1, -1, 0))])
        writer.write(is_valid, subfiletype=4, photometric="mask")
    np.testing.assert_array_equal(decode_picture(content.getvalue()).filled(0)[..., 0], (stored * is_valid)[::-1])
