# Any timm model: backbone.name=convnext_tiny.
label: ${.name}
library: timm
name: ???
