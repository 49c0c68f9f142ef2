"""What one would write without uda: python plain_script.py SOURCE TARGET, on class folders."""

import sys

import torch
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder
from transformers import AutoImageProcessor, AutoModel

NAME = "facebook/dinov2-small"
processor, model = AutoImageProcessor.from_pretrained(NAME), AutoModel.from_pretrained(NAME)


@torch.no_grad()
def embed(images: ImageFolder) -> torch.Tensor:
    batches = ([images[row][0] for row in rows] for rows in torch.arange(len(images)).split(32))
    return torch.cat([model(**processor(b, return_tensors="pt")).pooler_output for b in batches])


source, target = map(ImageFolder, sys.argv[1:])
classifier = LogisticRegression(max_iter=1000).fit(embed(source), source.targets)
print(f"Accuracy: {classifier.score(embed(target), target.targets):.1%}")
