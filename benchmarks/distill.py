"""What a student loses to its teacher, on images that neither was fitted on, and what it saves."""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
import onnxruntime

import uda
from uda.commands.processes.tuning import tune_process
from uda.data import Sample, read_domain
from uda.inference.export import export

# The source, the domain from which the target and the new images are drawn, and the target's size.
CASES = {
    "clothes": (None, "clothes/labels.csv", 3000),
    "webcam-amazon": ("office31/webcam", "office31/amazon", 2200),
    "few-clothes": (None, "clothes/labels.csv", 300),
}
LABELLED = 300


def table(path: Path, samples: list[Sample], has_labels: bool = True) -> Path:
    with path.open("w", newline="") as file:
        rows = ((sample.path, sample.label if has_labels else "") for sample in samples)
        csv.writer(file).writerows([("path", "label"), *rows])
    return path


def milliseconds(file: Path) -> float:
    """For one image, on one core."""
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session, times = onnxruntime.InferenceSession(file, options), []
    image = np.zeros([1, *session.get_inputs()[0].shape[1:]], np.float32)
    for _ in range(9):
        started = time.perf_counter()
        session.run(None, {"images": image})
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))


def measure(data: Path, scratch: Path, case: str, with_speed: bool) -> None:
    (source, place, size), folder = CASES[case], scratch / case
    folder.mkdir(parents=True, exist_ok=True)
    distinct = list({s.content: s for s in read_domain(data / place).samples}.values())
    samples = [distinct[row] for row in np.random.default_rng(0).permutation(len(distinct))]
    labelled = data / source if source else table(folder / "source.csv", samples[:LABELLED])
    rest = samples if source else samples[LABELLED:]
    target = table(folder / "target.csv", rest[:size], has_labels=False)
    new = table(folder / "new.csv", rest[size if source else CASES["clothes"][2] :])
    settings = {"runs_root": folder / "runs", "report": False}
    teacher, started = uda.adapt(labelled, target, settings=settings), time.process_time()
    student = uda.distill(teacher, settings=settings)
    print(
        f"{case}: {(time.process_time() - started) / 60:.1f} CPU-minutes",
        student.result["precision"],
    )
    print(f"  it agrees on {student.result['traded']['agreement']:.1%} of those set aside")
    export(uda.load(student.folder), file := folder / "student.onnx")
    for name, model in {"teacher": teacher.folder, "student": file}.items():
        own = uda.evaluate(model, new)
        recall = own["mean_class_accuracy"]
        print(f"  {name}: {own['accuracy']:.1%} of {own['images']}, mean recall {recall:.1%}")
    if with_speed:
        export(uda.load(teacher.folder), large := folder / "teacher.onnx")
        for own in (large, file):
            print(f"  {own.name}: {own.stat().st_size / 1e6:.1f} MB, {milliseconds(own):.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds clothes and office31")
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    tune_process()
    for name in options.only:
        measure(options.data.absolute(), options.scratch.absolute(), name, name == "clothes")
