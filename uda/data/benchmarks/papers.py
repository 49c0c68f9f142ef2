"""The papers' four benchmarks."""

from functools import partial

from uda.data.benchmarks.benchmark import Benchmark, Known

OFFICE31 = Benchmark(
    "Office-31",
    "https://people.eecs.berkeley.edu/~jhoffman/domainadapt/",
    "amazon, dslr and webcam, each with images/<class>/*.jpg",
    {"A": Known(["amazon"], 2817), "D": Known(["dslr"], 498), "W": Known(["webcam"], 795)},
)
OFFICE_HOME = Benchmark(
    "Office-Home",
    "https://www.hemanthdv.org/officeHomeDataset.html",
    "Art, Clipart, Product and Real World, each with <class>/*.jpg",
    {
        "Ar": Known(["Art", "Ar"], 2427),
        "Cl": Known(["Clipart", "Cl"], 4365),
        "Pr": Known(["Product", "Pr"], 4439),
        "Rw": Known(["Real World", "real", "Rw"], 4357),
    },
)
IMAGECLEF = Benchmark(
    "ImageCLEF-DA",
    "https://www.imageclef.org/2014/adaptation",
    "c, i and p, either with <class>/*.jpg or beside lists such as list/cList.txt or c_list.txt",
    {"C": Known(["c"], 600), "I": Known(["i"], 600), "P": Known(["p"], 600)},
    numbered_classes=(
        *("aeroplane", "bike", "bird", "boat", "bottle", "bus"),
        *("car", "dog", "horse", "monitor", "motorbike", "people"),
    ),
    lists=("../list/{}List.txt", "../{}List.txt", "../{}_list.txt", "../list/{}_list.txt"),
)
VISDA = Benchmark(
    "VisDA-2017",
    "https://github.com/VisionLearningGroup/taskcv-2017-public",
    "train and validation, each with <class>/* and image_list.txt",
    {
        "train": Known(["train"], 152397),
        "validation": Known(["validation"], 55388),
        "test": Known(["test"], 72372),
    },
    numbered_classes=(
        *("aeroplane", "bicycle", "bus", "car", "horse", "knife"),
        *("motorcycle", "person", "plant", "skateboard", "train", "truck"),
    ),
    lists=("image_list.txt",),
)

# The classes that Office-31 shares with Caltech-256, which the field's protocols build on.
SHARED = (
    *("back_pack", "bike", "calculator", "headphones", "keyboard"),
    *("laptop_computer", "monitor", "mouse", "mug", "projector"),
)

office31 = partial(OFFICE31.load, shared_classes=SHARED, source_classes=10)
office_home, imageclef, visda = OFFICE_HOME.load, IMAGECLEF.load, VISDA.load
