# Your own nn.Module, built with no arguments: backbone.name=my_package.MyNetwork.
label: ${.name}
library: python
name: ???
