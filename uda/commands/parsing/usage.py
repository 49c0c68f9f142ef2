"""The text of `--help`."""

import textwrap

from uda.runs.config.compose import GROUPS, choices

COMMANDS = {
    "adapt": """\
uda adapt SOURCE [SOURCE ...] TARGET [SETTING=VALUE ...]

Adapt a classifier from labelled images to unlabelled ones, and say how far to trust it. SOURCE may
be a model.ckpt in place of images. This is short for `uda train`, and takes the same settings.

  experiment=quick                faster, and less accurate
  dataset.classes=[a,b]           class names, in place of SOURCE or beside it
  dataset.target_labelled=FILE    a filled-in review.csv, or other labelled target images
  dataset.sample=1000             work on so many images of each folder, to start teaching sooner
  dataset.unknown=true            search for images of no class, and call them `unknown`
  dataset.class_map=FILE          a CSV file of from,to that renames or merges classes
  estimate=false                  skip the check that the target is like the source
  run_dir=DIR                     where to write; by default a new folder under runs""",
    "review": """\
uda review RUN [port=0] [open=true]

Teach a finished run's model and measure it, in a page that is served to this machine alone.

  port=0                  0 takes a free one; choose one to forward it over SSH
  open=true               false only prints the address
  latest=true             false opens RUN itself, though a taught run was saved from it
  trust=[NAME]            what the run may import or download, beyond what uda ships""",
    "audit": """\
uda audit RUN [answers=FILE] [precision=0.95]

Measure a finished run on the answers to its audit.csv, and set its verdict. Answer from the top.

  answers=FILE            a filled-in copy, whose answers join the earlier ones
  precision=0.95          what accepted predictions must keep; the run remembers it""",
    "distill": """\
uda distill RUN [images=DIR] [backbone=mobilenet_v3] [SETTING=VALUE ...]

Train a small model that learns from a finished run, as a new run. It takes the settings of
`uda train`.

  images=DIR              more unlabelled images like the target's; the more, the better
  dataset.source=, dataset.target=    where the run's images are, if they have moved""",
    "check": """\
uda check SOURCE [SOURCE ...] TARGET [SETTING=VALUE ...]

Read the images as `uda adapt` would, and say what was found. It downloads and trains nothing.

  dataset.include=, dataset.exclude=     patterns such as '*_mask.png', or [a,b] for several
  dataset.class_level=last               which level of nested folders names the classes
  dataset.labels_as_written=true         merge no spellings, and take NA or -1 for classes
  dataset.group_column=NAME              a column, such as the patient, that no hold-out splits
  dataset.histograms=true                feature files hold counts
  dataset.bands=[0,1,2]                  which bands or pages to read
  dataset.pixel_range=[0,4095]           the values of black and white in deep images
  dataset.lists.source.label_column=     also .path_column, .root, .split, .domain,
                                         .sheet and .encoding""",
    "train": """\
uda train [-m] [GROUP=CHOICE ...] [SETTING=VALUE ...]

Adapt a classifier. The same command again resumes a broken run and skips a finished one.

  uda train experiment=quick dataset.source=DIR_OR_LIST dataset.target=DIR_OR_LIST
  uda train method=rsda dataset=office31 dataset.root=DIR task=A-W
  uda train -m experiment=office31_frozen dataset.root=DIR method=dann,rsda seed=0,1,2

  -m                      sweep over comma-separated values, and over an experiment's tasks
  --cfg job --resolve     print every setting, and do not train
  --config-dir DIR        look for more choices in DIR/method/, DIR/dataset/, ...
  --config-path RUN       repeat the settings of a run's folder
  selection=              last, source_validation_accuracy, information_maximisation, cluster_ami
  objective=SCORE         the label-free score that hydra/sweeper=optuna maximises
  save_model=false        keep only the weights that were learnt, and borrow the frozen
  hydra/launcher=         parallel, local, slurm""",
    "predict": """\
uda predict checkpoint=FILE images=DIR_OR_LIST [output=predictions.csv]

Classify new images with a run's model. FILE is its folder, a .ckpt or an ONNX export.

  trust=[NAME]            what the model may import or download, beyond what uda ships
  top_k=1                 how many classes to give for each image
  sort_into=DIR           also copy each image into a folder for its class
  cache_dir=DIR           where features are looked for, and kept
  skip_unreadable=false   succeed even if some files cannot be read
  root=DIR                where a list's paths start
  domain=, split=         which rows of a table, or which split folder, to take
  path_column=NAME        which column names the images
  sheet=, encoding=       a workbook's sheet, and a table's encoding if the guess is wrong
  include=, exclude=      patterns such as '*_mask.png'
  pixel_range=, bands=    in place of the model's own, as in [0,4095] and [0,1,2]
  embedding=auto          float32 is slower, and the same on every machine
  trainer=ddp             share the images among all GPUs, or with ddp_cpu two processes
  device=auto             cpu, cuda, cuda:1, ...""",
    "evaluate": """\
uda evaluate checkpoint=FILE images=LABELLED [output=evaluation.json]

Score a saved model on labelled images.

  against=FILE            an older model to compare with; changed.csv lists where they differ
  class_map=FILE          a CSV file of from,to that renames or merges the images' classes
  label_column=, class_level=, labels_as_written=    as for `uda check`

It also takes the settings of `uda predict`, other than top_k, sort_into and trainer.""",
    "embed": """\
uda embed images=DIR_OR_LIST backbone=NAME [output=features.npz]

Write the images' features, with their paths and any labels. The file can then be a domain.

  checkpoint=FILE         a saved model's backbone, in place of backbone=
  dataset.crop=whole      center is what the papers' benchmarks take
  backbone.name=, backbone.weights=, dataset.image_size=    as for `uda train`
  cache_limit_gb=N        keep the cache within this; by default nothing is evicted

It also takes the settings of `uda evaluate`, other than class_map.""",
    "report": """\
uda report RUNS_DIR [output=DIR]

For a folder of runs: their table beside the published figures, also written as results.md,
results.csv and results.tex. For one run's folder: its figures and report.html.

  output=DIR              where to write; by default RUNS_DIR
  format=png              or pdf or svg, for the figures
  published=true          false leaves out the published rows
  choose=SCORE            one row a method, at the settings that a label-free score picks
  tsne=TASK               also draw this task's features, one column per method""",
    "export": """\
uda export checkpoint=FILE [output=model.onnx]

Write a model that runs without uda: ONNX, or torch.export if the name ends in .pt2. A name
in .ckpt gets a model for uda that needs no other file.

  accept=false            true adds the output `accept`, by the rule that an audit has proved
  int8=true               a smaller and faster ONNX file, which may change a few predictions
  images=DIR_OR_LIST      report how often the ONNX file agrees with the full model on these
  cache_dir=DIR           where a run has cached their features""",
}


def usage(command: str | None = None) -> str:
    if command not in (None, "train"):
        return f"usage: {COMMANDS[command]}"
    groups = "\n".join(
        textwrap.fill(
            ", ".join(choices(group)),
            96,
            initial_indent=f"  {group + '=':13}",
            subsequent_indent=" " * 15,
        )
        for group in GROUPS
    )
    if command:
        return f"usage: {COMMANDS[command]}\n\nGroups:\n{groups}"
    synopses = "\n".join(f"  {text.splitlines()[0]}" for text in COMMANDS.values())
    return (
        "Unsupervised domain adaptation: labelled images of one domain and unlabelled images of\n"
        f"another go in, a classifier for the second comes out.\n\n{synopses}\n\n"
        f"Groups of `uda train`:\n{groups}\n\n`uda COMMAND --help` says more."
    )
