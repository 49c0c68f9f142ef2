# Any vision model of transformers: backbone.name=microsoft/resnet-50, or a folder.
label: ${.name}
library: huggingface
name: ???
