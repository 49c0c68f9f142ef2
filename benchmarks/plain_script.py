"""What one would write without uda: python plain_script.py SOURCE TARGET, on class folders."""

import sys

import torch
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder
from transformers import AutoImageProcessor, AutoModel

NAME = "google/siglip-base-patch16-224"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
processor = AutoImageProcessor.from_pretrained(NAME)
model = AutoModel.from_pretrained(NAME).vision_model.to(DEVICE)


@torch.no_grad()
def embed(images: ImageFolder) -> torch.Tensor:
    batches = ([images[row][0] for row in rows] for rows in torch.arange(len(images)).split(32))
    inputs = (processor(batch, return_tensors="pt").to(DEVICE) for batch in batches)
    return torch.cat([model(**batch).pooler_output for batch in inputs]).cpu()


source, target = map(ImageFolder, sys.argv[1:])
classifier = LogisticRegression(max_iter=1000).fit(embed(source), source.targets)
print(f"Accuracy: {classifier.score(embed(target), target.targets):.1%}")
