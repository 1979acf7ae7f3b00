"""The cases that OpenCV has a function for. It takes the image that the view was made from."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cuttpy._cli.peers import Contender
from cuttpy._request.native import native


def contender(case, x):
    """None if OpenCV is not installed, or has no such operation."""
    if not find_spec("cv2"):
        return None
    import cv2

    cv2.setNumThreads(native.get_threads())
    out = np.full_like(x.transpose(case.axes), 0, order="C")

    def tall(batch):
        return batch.reshape(-1, *batch.shape[2:])

    def with_channels(count, pixels):
        rows = tall(pixels) if pixels.ndim == 3 else pixels
        return as_strided(rows, (*rows.shape, count), (*rows.strides, x.itemsize))

    def convert(image, code):
        return partial(cv2.cvtColor, image, code, tall(out))

    def split(images, planes):
        return lambda: [cv2.split(image, list(each)) for image, each in zip(images, planes, strict=True)]

    match case.name:
        case "mirror-u8" | "mirror-i16":
            run = partial(cv2.flip, x[:, ::-1], 1, out)
        case "reverse-f32":
            run = partial(cv2.flip, x[::-1, ::-1], -1, out)
        case "mirror-rgb":
            run = partial(cv2.flip, tall(x[:, :, ::-1]), 1, tall(out))
        case "rot90-u8" | "rot90-rgb" | "rot90-f32":
            run = partial(cv2.rotate, x[:, ::-1], cv2.ROTATE_90_COUNTERCLOCKWISE, out)
        case "bgr-to-rgb":
            run = convert(tall(x[..., ::-1]), cv2.COLOR_BGR2RGB)
        case "drop-alpha":
            run = convert(with_channels(4, x[..., 0]), cv2.COLOR_RGBA2RGB)
        case "grey-to-rgb":
            run = convert(tall(x[..., 0]), cv2.COLOR_GRAY2RGB)
        case "bgr-to-planes":
            run = split(x[..., ::-1], out[:, ::-1])
        case "crop-planes" | "photo-chw":
            run = split(x, out)
        case "drop-alpha-planes":
            alpha = np.empty_like(out[0, 0])
            run = split([with_channels(4, image[..., 0]) for image in x], [[*each, alpha] for each in out])
        case "one-channel" | "real-part":
            image = with_channels(x.strides[-1] // x.itemsize, x)
            run = partial(cv2.extractChannel, image, 0, out.reshape(image.shape[:2]))
        case _:
            return None
    return Contender(run, lambda: out)
