"""Write MNIST's test images and USPS as class folders, for `dataset=custom`.

    python benchmarks/digit_folders.py DIGITS_DIR OUTPUT_DIR

DIGITS_DIR holds t10k-images-idx3-ubyte.gz, t10k-labels-idx1-ubyte.gz and usps.h5.
"""

import argparse
import gzip
from pathlib import Path

import h5py
import numpy as np
from PIL import Image


def read_digits(folder: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Images as uint8 [n, side, side] and labels [n], by the name of the folder to write."""

    def idx(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes())[header_bytes:], np.uint8)

    images = idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    domains = {"mnist": (images, idx("t10k-labels-idx1-ubyte.gz", 8))}
    with h5py.File(folder / "usps.h5") as usps:
        for name, split in (("usps", "train"), ("usps_test", "test")):
            pixels = np.rint(usps[split]["data"][:] * 255).astype(np.uint8)
            domains[name] = pixels.reshape(-1, 16, 16), usps[split]["target"][:]
    return domains


def write_class_folders(images: np.ndarray, labels: np.ndarray, folder: Path) -> None:
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{row:05d}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digits", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    for name, (images, labels) in read_digits(arguments.digits).items():
        write_class_folders(images, labels, arguments.output / name)
        print(f"{arguments.output / name}: {len(images)} images")
