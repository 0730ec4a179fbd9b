import numpy as np
import onnx
import pytest

from tests.cases.building import build

Image = pytest.importorskip("PIL.Image")
PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)[None]


@pytest.fixture
def fed(cli, tmp_path, monkeypatch):
    """What a model with such an input receives, and what the command says."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("p.png")

    def run(declared, *flags, file="p.png"):
        onnx.save(build(f"({declared} x) => ({declared} y)", "y = Identity(x)"), "m.onnx")
        code, _, said = cli("run", "m.onnx", "--input", file, "-o", "y.npy", *flags)
        return np.load("y.npy") if code == 0 else None, said

    return run


@pytest.mark.parametrize(
    ("declared", "flags", "expected"),
    [
        ("float[1,3,6,8]", "", PLANES / 255),
        ("float[n,c,h,w]", "--std 1/255 --bgr", PLANES[:, ::-1]),
        ("float[2,h,w,3]", "--mean 127.5 --std 127.5", np.stack([PIXELS / 127.5 - 1] * 2)),
        ("float[6,8,3]", "--mean 0.1,0.2,0.3 --std 0.5", (PIXELS / 255 - [0.1, 0.2, 0.3]) * 2),
        ("uint8[1,6,6,3]", "", PIXELS[None, :, 1:7]),
        ("int8[1,6,8,3]", "", PIXELS[None] - 128.0),
        ("uint8[1,1,h,w]", "", np.asarray(Image.fromarray(PIXELS).convert("L"))[None, None]),
    ],
)
def test_the_input_gives_the_layout_and_size(fed, declared, flags, expected):
    array, said = fed(declared, *flags.split())
    assert array.shape == expected.shape and "Input 'x' is p.png: 8x6" in said
    np.testing.assert_allclose(array, expected, atol=1e-5)


def test_an_open_width_follows_the_proportions(fed):
    array, said = fed("float[1,3,12,w]", "--mean", "imagenet")
    assert array.shape == (1, 3, 12, 16)
    assert "resized to 16x12, from 0 to 1, minus 0.485,0.456,0.406, as float32 NCHW" in said


def test_a_photograph_is_turned_upright_and_sixteen_bits_are_scaled(fed):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(PIXELS).save("turned", "JPEG", exif=exif)
    assert fed("uint8[h,w,3]", file="turned")[0].shape == (8, 6, 3)
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("deep.png")
    np.testing.assert_array_equal(fed("uint8[h,w]", file="deep.png")[0], PIXELS[..., 0])


@pytest.mark.parametrize(
    ("declared", "flags", "file", "message"),
    [
        ("float[1,128]", "", "p.png", "not a picture's"),
        ("float[1,3,6,8]", "--mean 0,0", "p.png", "2 numbers, for 3 channels"),
        ("float[1,3,6,8]", "--std 0", "p.png", "cannot be 0"),
        ("uint8[1,3,6,8]", "--mean 1", "p.png", "need floats"),
        ("float[1,3,6,8]", "", "cut.png", "cannot read the picture cut.png"),
        ("float[1,3,6,8]", "--mean 1", "x.npz", "for a picture"),
    ],
)
def test_refusals(fed, tmp_path, declared, flags, file, message):
    (tmp_path / "cut.png").write_bytes((tmp_path / "p.png").read_bytes()[:70])
    np.savez("x.npz", PLANES)
    array, said = fed(declared, *flags.split(), file=file)
    assert array is None and message in said


def test_an_unnamed_array_fits_the_only_input(fed):
    np.savez("x.npz", PLANES)
    np.testing.assert_array_equal(fed("uint8[1,3,6,8]", file="x.npz")[0], PLANES)
